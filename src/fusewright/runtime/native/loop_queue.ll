; The sweeps that a native loop has put off. `tiles.py` says in what order their tasks are to run.

%Queue = type {
    i64,                               ; 0: how many there are
    [$queue x [$sweep_words x i64]],   ; 1: for each, its tasks, and a count of the words that follow
    [$queue x %Queued]
}
%Queued = type { ptr, ptr, i64 }  ; A task, a copy of what it has captured, and the work of one.

@plan_tiles = external global i8

declare ptr @calloc(i64, i64)
declare ptr @PyBytes_FromStringAndSize(ptr, i64)
declare ptr @PyObject_CallOneArg(ptr, ptr)

; It runs at once if it is small and has nothing to wait for, and for want of memory.
define i64 @queue_sweep(
    ptr %frame, ptr %task, ptr %captured, i64 %tasks, i64 %work,
    i64 %captured_bytes, ptr %footprints, i64 %words
) nounwind {
entry:
    %queue_at = getelementptr %Frame, ptr %frame, i64 0, i32 10
    %old = load ptr, ptr %queue_at
    %has_tasks = icmp sgt i64 %tasks, 0
    br i1 %has_tasks, label %look, label %done

look:
    %is_first = icmp eq ptr %old, null
    br i1 %is_first, label %weigh, label %copy

weigh:
    %is_small = icmp slt i64 %work, $least_queued
    br i1 %is_small, label %at_once, label %make

make:
    %made = call ptr @calloc(i64 1, i64 ptrtoint (ptr getelementptr (%Queue, ptr null, i64 1) to i64))
    store ptr %made, ptr %queue_at
    %has_no_queue = icmp eq ptr %made, null
    br i1 %has_no_queue, label %at_once, label %copy

copy:
    %queue = phi ptr [ %old, %look ], [ %made, %make ]
    %saved = call ptr @save(ptr %captured, i64 %captured_bytes)
    %has_no_copy = icmp eq ptr %saved, null
    br i1 %has_no_copy, label %at_once, label %add

add:
    %count = load i64, ptr %queue
    %more = add i64 %count, 1
    store i64 %more, ptr %queue
    %row = getelementptr %Queue, ptr %queue, i64 0, i32 1, i64 %count
    store i64 %tasks, ptr %row
    %words_at = getelementptr i64, ptr %row, i64 1
    store i64 %words, ptr %words_at
    %footprints_at = getelementptr i64, ptr %row, i64 2
    %bytes = mul i64 %words, 8
    call ptr @memcpy(ptr %footprints_at, ptr %footprints, i64 %bytes)
    %each = sdiv i64 %work, %tasks
    %with_task = insertvalue %Queued poison, ptr %task, 0
    %with_copy = insertvalue %Queued %with_task, ptr %saved, 1
    %queued = insertvalue %Queued %with_copy, i64 %each, 2
    %queued_at = getelementptr %Queue, ptr %queue, i64 0, i32 2, i64 %count
    store %Queued %queued, ptr %queued_at
    %is_full = icmp eq i64 %more, $queue
    br i1 %is_full, label %run, label %done

run:
    call i64 @flush(ptr %frame)
    br label %done

at_once:
    call i64 @flush(ptr %frame)
    call i64 @spread(ptr %frame, ptr %task, ptr %captured, i64 %tasks, i64 %work)
    br label %done

done:
    ret i64 0
}

define i64 @flush(ptr %frame) alwaysinline nounwind {
entry:
    %queue_at = getelementptr %Frame, ptr %frame, i64 0, i32 10
    %queue = load ptr, ptr %queue_at
    %is_empty = icmp eq ptr %queue, null
    br i1 %is_empty, label %done, label %run

run:
    store ptr null, ptr %queue_at
    call void @run_queue(ptr %frame, ptr %queue)
    br label %done

done:
    ret i64 0
}

; If Python is interrupted as it plans, each sweep runs whole.
define internal void @run_queue(ptr %frame, ptr %queue) noinline nounwind {
entry:
    %count = load i64, ptr %queue
    %rows = getelementptr %Queue, ptr %queue, i64 0, i32 1
    %row_words = mul i64 %count, $sweep_words
    %row_bytes = mul i64 %row_words, 8
    %was_detached = call i1 @take_gil(ptr %frame)
    %question = call ptr @PyBytes_FromStringAndSize(ptr %rows, i64 %row_bytes)
    %cannot_ask = icmp eq ptr %question, null
    br i1 %cannot_ask, label %asked, label %ask

ask:
    %answer = call ptr @PyObject_CallOneArg(ptr @plan_tiles, ptr %question)
    call void @Py_DecRef(ptr %question)
    br label %asked

asked:
    %plan = phi ptr [ null, %entry ], [ %answer, %ask ]
    call ptr @noted(ptr %frame, ptr %plan)
    %has_no_plan = icmp eq ptr %plan, null
    br i1 %has_no_plan, label %next_sweep, label %read

read:
    %size_at = getelementptr i8, ptr %plan, i64 $data_offset
    %size = load i64, ptr %size_at
    %piece_count = udiv i64 %size, 24
    %pieces = getelementptr i8, ptr %plan, i64 $bytes_data
    br label %next_piece

next_piece:
    %index = phi i64 [ 0, %read ], [ %following, %run_piece ]
    %all_run = icmp eq i64 %index, %piece_count
    br i1 %all_run, label %next_sweep, label %run_piece

run_piece:
    %piece_at = getelementptr [3 x i64], ptr %pieces, i64 %index
    %piece = load [3 x i64], ptr %piece_at
    %sweep = extractvalue [3 x i64] %piece, 0
    %begin = extractvalue [3 x i64] %piece, 1
    %end = extractvalue [3 x i64] %piece, 2
    call void @run_queued(ptr %frame, ptr %queue, i64 %sweep, i64 %begin, i64 %end)
    %following = add i64 %index, 1
    br label %next_piece

next_sweep:
    %row = phi i64 [ 0, %asked ], [ 0, %next_piece ], [ %next_row, %tidy ]
    %all_done = icmp eq i64 %row, %count
    br i1 %all_done, label %done, label %look

look:
    br i1 %has_no_plan, label %run_whole, label %tidy

run_whole:
    %tasks_at = getelementptr %Queue, ptr %queue, i64 0, i32 1, i64 %row
    %tasks = load i64, ptr %tasks_at
    call void @run_queued(ptr %frame, ptr %queue, i64 %row, i64 0, i64 %tasks)
    br label %tidy

tidy:
    %copy_at = getelementptr %Queue, ptr %queue, i64 0, i32 2, i64 %row, i32 1
    %copy = load ptr, ptr %copy_at
    call void @free(ptr %copy)
    %next_row = add i64 %row, 1
    br label %next_sweep

done:
    call void @free(ptr %queue)
    call i1 @take_gil(ptr %frame)
    call void @Py_DecRef(ptr %plan)
    call void @detach_if(ptr %frame, i1 %was_detached)
    ret void
}

define internal void @run_queued(ptr %frame, ptr %queue, i64 %sweep, i64 %begin, i64 %end) nounwind {
    %batch = alloca %Batch
    %queued_at = getelementptr %Queue, ptr %queue, i64 0, i32 2, i64 %sweep
    %queued = load %Queued, ptr %queued_at
    %each = extractvalue %Queued %queued, 2
    %placed = insertvalue %Queued %queued, i64 %begin, 2
    store %Queued %placed, ptr %batch
    %tasks = sub i64 %end, %begin
    %work = mul i64 %tasks, %each
    call i64 @spread(ptr %frame, ptr @run_batch, ptr %batch, i64 %tasks, i64 %work)
    ret void
}
