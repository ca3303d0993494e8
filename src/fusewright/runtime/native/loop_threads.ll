; How a native loop gives work to the thread pool. A task is a function of what it has captured and
; of a range. Work is counted in instructions, roughly.

%Batch = type { ptr, ptr, i64 }  ; A task, what it has captured, and where its ranges start.

@find_team = external global i8

declare void @free(ptr)
declare ptr @malloc(i64)
declare ptr @memcpy(ptr, ptr, i64)
declare i64 @llvm.abs.i64(i64, i1)
declare i64 @llvm.smax.i64(i64, i64)
declare i64 @llvm.smin.i64(i64, i64)

; Python gives their number and the address of @run_in_pool, as two words of a bytes object.
define internal i64 @threads_of(ptr %frame) nounwind {
entry:
    %threads_at = getelementptr %Frame, ptr %frame, i64 0, i32 5
    %known = load i64, ptr %threads_at
    %is_known = icmp ne i64 %known, 0
    br i1 %is_known, label %done, label %ask

ask:
    store i64 1, ptr %threads_at
    %was_detached = call i1 @take_gil(ptr %frame)
    %team = call ptr @PyObject_CallNoArgs(ptr @find_team)
    call ptr @noted(ptr %frame, ptr %team)
    %has_failed = icmp eq ptr %team, null
    br i1 %has_failed, label %asked, label %read

read:
    %words_at = getelementptr i8, ptr %team, i64 $bytes_data
    %words = load [2 x i64], ptr %words_at
    store [2 x i64] %words, ptr %threads_at
    call void @Py_DecRef(ptr %team)
    br label %asked

asked:
    call void @detach_if(ptr %frame, i1 %was_detached)
    br label %done

done:
    %threads = load i64, ptr %threads_at
    ret i64 %threads
}

define i64 @spread(ptr %frame, ptr %task, ptr %captured, i64 %tasks, i64 %work) nounwind {
entry:
    %limit = call i64 @threads_of(ptr %frame)
    call void @detach_if(ptr %frame, i1 true)
    %useful = call i64 @shares(i64 %tasks, i64 %work, i64 $warm_thread_work)
    %threads = call i64 @llvm.smin.i64(i64 %useful, i64 %limit)
    %is_parallel = icmp sgt i64 %threads, 1
    br i1 %is_parallel, label %together, label %alone

together:
    %cold_threads = call i64 @shares(i64 %tasks, i64 %work, i64 $cold_thread_work)
    %chunks = call i64 @shares(i64 %tasks, i64 %work, i64 $chunk_work)
    %grain = udiv i64 %tasks, %chunks
    %run_at = getelementptr %Frame, ptr %frame, i64 0, i32 6
    %run_in_pool = load ptr, ptr %run_at
    %has_run = call i1 %run_in_pool(
        ptr %task, ptr %captured, ptr null, i64 0,
        i64 %tasks, i64 %grain, i64 %threads, i64 %cold_threads, ptr null)
    br i1 %has_run, label %done, label %alone

alone:
    call void %task(ptr %captured, i64 0, i64 %tasks, ptr null)
    br label %done

done:
    ret i64 0
}

define internal i64 @shares(i64 %tasks, i64 %work, i64 %least) alwaysinline nounwind {
    %repaid = sdiv i64 %work, %least
    %most = call i64 @llvm.smin.i64(i64 %repaid, i64 %tasks)
    %shares = call i64 @llvm.smax.i64(i64 %most, i64 1)
    ret i64 %shares
}

; With a poll after each batch. Returns how many tasks are done, or -1 if one has failed. Batches
; grow until they take 10 ms, and start small if `%work` is negative, which marks a guess.
define i64 @spread_in_batches(ptr %frame, ptr %task, ptr %captured, i64 %tasks, i64 %work) nounwind {
entry:
    %batch = alloca %Batch
    %threads = call i64 @threads_of(ptr %frame)
    %total = call i64 @llvm.abs.i64(i64 %work, i1 false)
    %counted = call i64 @llvm.smin.i64(i64 %tasks, i64 $most_trips)
    %each = udiv i64 %total, %counted
    %is_guess = icmp slt i64 %work, 0
    %first_work = select i1 %is_guess, i64 $cold_thread_work, i64 134217728
    %affordable = udiv i64 %first_work, %each
    %least = mul i64 %threads, 4
    %first_size = call i64 @llvm.smax.i64(i64 %affordable, i64 %least)
    %is_alone = icmp eq i64 %threads, 1
    br i1 %is_alone, label %none, label %run

run:
    %done = phi i64 [ 0, %entry ], [ %more_done, %resize ]
    %size = phi i64 [ %first_size, %entry ], [ %next_size, %resize ]
    %left = sub i64 %tasks, %done
    %count = call i64 @llvm.smin.i64(i64 %size, i64 %left)
    %batch_work = mul i64 %count, %each
    %with_task = insertvalue %Batch poison, ptr %task, 0
    %with_captured = insertvalue %Batch %with_task, ptr %captured, 1
    %whole = insertvalue %Batch %with_captured, i64 %done, 2
    store %Batch %whole, ptr %batch
    %start = call i64 @now_ns()
    call i64 @spread(ptr %frame, ptr @run_batch, ptr %batch, i64 %count, i64 %batch_work)
    %failure = load atomic i64, ptr %captured monotonic, align 8
    %has_failed = icmp ne i64 %failure, 0
    %more_done = add i64 %done, %count
    br i1 %has_failed, label %failed, label %look

look:
    %is_finished = icmp eq i64 %more_done, %tasks
    br i1 %is_finished, label %stop, label %ask

ask:  ; The roots are held already.
    %answer = call i64 @poll(ptr %frame, ptr null, i64 -1)
    %is_interrupted = icmp ne i64 %answer, 0
    br i1 %is_interrupted, label %stop, label %resize

resize:
    %end = call i64 @now_ns()
    %elapsed = sub i64 %end, %start
    %is_short = icmp slt i64 %elapsed, 10000000
    %larger = mul i64 %size, 4
    %next_size = select i1 %is_short, i64 %larger, i64 %size
    br label %run

stop:
    ret i64 %more_done

failed:
    ret i64 -1

none:
    ret i64 0
}

define internal void @run_batch(ptr %batch_at, i64 %begin, i64 %end, ptr %scratch) nounwind {
    %batch = load %Batch, ptr %batch_at
    %task = extractvalue %Batch %batch, 0
    %captured = extractvalue %Batch %batch, 1
    %offset = extractvalue %Batch %batch, 2
    %first = add i64 %begin, %offset
    %last = add i64 %end, %offset
    call void %task(ptr %captured, i64 %first, i64 %last, ptr null)
    ret void
}

; A copy of some elements, and after it a mark for each, which is clear. Null for want of memory.
define ptr @save(ptr %start, i64 %bytes, i64 %itemsize) nounwind {
entry:
    %count = udiv i64 %bytes, %itemsize
    %room = add i64 %bytes, %count
    %copy = call ptr @malloc(i64 %room)
    %has_failed = icmp eq ptr %copy, null
    br i1 %has_failed, label %done, label %fill

fill:
    call ptr @memcpy(ptr %copy, ptr %start, i64 %bytes)
    %marks = getelementptr i8, ptr %copy, i64 %bytes
    call void @llvm.memset.p0.i64(ptr %marks, i8 0, i64 %count, i1 false)
    br label %done

done:
    ret ptr %copy
}

; Frees such a copy, and first puts back what is marked if the `%outcome` is negative.
define i64 @restore(i64 %outcome, ptr %copy, ptr %start, i64 %bytes, i64 %itemsize) nounwind {
entry:
    %marks = getelementptr i8, ptr %copy, i64 %bytes
    %has_failed = icmp slt i64 %outcome, 0
    br i1 %has_failed, label %next, label %done

next:
    %index = phi i64 [ 0, %entry ], [ %following, %look ], [ %following, %undo ]
    %offset = mul i64 %index, %itemsize
    %has_more = icmp ult i64 %offset, %bytes
    br i1 %has_more, label %look, label %done

look:
    %mark_at = getelementptr i8, ptr %marks, i64 %index
    %mark = load i8, ptr %mark_at
    %following = add i64 %index, 1
    %is_clear = icmp eq i8 %mark, 0
    br i1 %is_clear, label %next, label %undo

undo:
    %element = getelementptr i8, ptr %start, i64 %offset
    %earlier = getelementptr i8, ptr %copy, i64 %offset
    call ptr @memcpy(ptr %element, ptr %earlier, i64 %itemsize)
    br label %next

done:
    call void @free(ptr %copy)
    ret i64 0
}
