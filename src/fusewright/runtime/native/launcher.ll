; The launch of a kernel. `kernels.py` packs families and variants, and says what a phase is.

%Family = type {
    ptr,  ; 0: its newest variant
    ptr   ; 1: the Python function that adds the variant for some symbols
}
; The function of each phase follows this. `codegen/sizes.py` has the two functions of symbols.
%Variant = type {
    ptr,  ; 0: the next variant
    ptr,  ; 1: suits
    ptr,  ; 2: describe
    i64,  ; 3: phases
    i64,  ; 4: scalar slots
    ptr   ; 5: for a GPU, the Python function that is given the sizes and the parameters
}
%Phase = type {
    i64,  ; 0: tasks
    i64,  ; 1: an estimate of the nanoseconds that they take on one thread
    i64   ; 2: bytes of scratch for each thread
}

; Set from Python by @grow_pool.
@pool_threads = global i64 0     ; a parallel launch that needs more must grow the pool first
@run_in_pool = global ptr null   ; in pool.ll

@grow_pool = external global i8
@kernel_runs = external global i64

; family, [whether only to get ready], [words of symbols], each of those,
; and the address and the offset of each array
define internal i64 @launch(ptr %frame, ptr %words, ptr %operands, i64 %count) nounwind {
entry:
    %symbol_count = call i64 @immediate(ptr %operands, i64 2)
    %symbols = alloca i64, i64 %symbol_count
    call void @gather(ptr %symbols, ptr %words, ptr %operands, i64 3, i64 %symbol_count, i64 1)
    %family = call ptr @pointer(ptr %words, ptr %operands, i64 0)
    %variant_at = call ptr @choose(ptr %frame, ptr %family, ptr %symbols, i64 %symbol_count)
    %has_raised = icmp eq ptr %variant_at, null
    br i1 %has_raised, label %raised, label %describe

describe:
    %variant = load %Variant, ptr %variant_at
    %phase_count = extractvalue %Variant %variant, 3
    %scalar_count = extractvalue %Variant %variant, 4
    %first_array = add i64 %symbol_count, 3
    %array_operands = sub i64 %count, %first_array
    %array_count = lshr i64 %array_operands, 1
    %phase_words = mul i64 %phase_count, 3
    %size_words = add i64 %phase_words, 1
    %before_arrays = add i64 %size_words, 2
    %before_scalars = add i64 %before_arrays, %array_count
    %word_count = add i64 %before_scalars, %scalar_count
    %sizes = alloca i64, i64 %word_count
    %params = getelementptr i64, ptr %sizes, i64 %size_words
    %arrays = getelementptr i64, ptr %sizes, i64 %before_arrays
    %scalars = getelementptr i64, ptr %sizes, i64 %before_scalars
    store [2 x i64] zeroinitializer, ptr %params
    %describe_function = extractvalue %Variant %variant, 2
    call void %describe_function(ptr %symbols, ptr %sizes, ptr %scalars)
    %pairs = getelementptr i64, ptr %operands, i64 %first_array
    br label %next_array

next_array:
    %index = phi i64 [ 0, %describe ], [ %following, %add_array ]
    %all_added = icmp eq i64 %index, %array_count
    br i1 %all_added, label %find_device, label %add_array

add_array:
    %pair = getelementptr [2 x i64], ptr %pairs, i64 %index
    %address = call i64 @word(ptr %words, ptr %pair, i64 0)
    %offset = call i64 @word(ptr %words, ptr %pair, i64 1)
    %start = add i64 %address, %offset
    %slot = getelementptr i64, ptr %arrays, i64 %index
    store i64 %start, ptr %slot
    %following = add i64 %index, 1
    br label %next_array

find_device:
    %dry = call i64 @immediate(ptr %operands, i64 1)
    %is_dry = icmp ne i64 %dry, 0
    %device = extractvalue %Variant %variant, 5
    %is_on_host = icmp eq ptr %device, null
    br i1 %is_on_host, label %on_host, label %on_device

on_host:
    %functions = getelementptr %Variant, ptr %variant_at, i64 1
    %status = call i64 @run_kernel(
        ptr %frame, ptr %functions, i64 %phase_count, ptr %sizes, ptr %params, i1 %is_dry)
    ret i64 %status

on_device:
    br i1 %is_dry, label %done, label %hand_over

hand_over:
    %answer = call ptr @call_with_words(ptr %device, ptr %sizes, i64 %word_count)
    call void @Py_DecRef(ptr %answer)
    %has_failed = icmp eq ptr %answer, null
    br i1 %has_failed, label %raised, label %done

done:
    ret i64 0

raised:
    ret i64 $RAISED
}

; The variant that suits the symbols. Python adds it if there is none. Null if that raised.
define internal ptr @choose(ptr %frame, ptr %family, ptr %symbols, i64 %count) alwaysinline nounwind {
entry:
    br label %search

search:
    %newest = load atomic ptr, ptr %family acquire, align 8
    br label %next

next:
    %variant = phi ptr [ %newest, %search ], [ %older, %try ]
    %none_left = icmp eq ptr %variant, null
    br i1 %none_left, label %add, label %try

try:
    %fields = load %Variant, ptr %variant
    %older = extractvalue %Variant %fields, 0
    %suits = extractvalue %Variant %fields, 1
    %is_suited = call zeroext i1 %suits(ptr %symbols)
    br i1 %is_suited, label %found, label %next

found:
    ret ptr %variant

add:
    %was_detached = call i1 @attach(ptr %frame)
    %function_at = getelementptr %Family, ptr %family, i64 0, i32 1
    %function = load ptr, ptr %function_at
    %answer = call ptr @call_with_words(ptr %function, ptr %symbols, i64 %count)
    call void @Py_DecRef(ptr %answer)
    call i1 @detach_if(ptr %frame, i1 %was_detached)
    %has_raised = icmp eq ptr %answer, null
    br i1 %has_raised, label %raised, label %search

raised:
    ret ptr null
}

; Run the phases in order. A phase returns only when all its tasks are done: that is the barrier.
define internal i64 @run_kernel(
    ptr %frame, ptr %functions, i64 %phase_count, ptr %sizes, ptr %params, i1 %is_dry
) alwaysinline nounwind {
entry:
    %phases = getelementptr i64, ptr %sizes, i64 1
    br label %survey

survey:
    %seen = phi i64 [ 0, %entry ], [ %next_seen, %survey_one ]
    %work_ns = phi i64 [ 0, %entry ], [ %more_work_ns, %survey_one ]
    %most_scratch = phi i64 [ 0, %entry ], [ %more_scratch, %survey_one ]
    %useful = phi i64 [ 1, %entry ], [ %more_useful, %survey_one ]
    %all_seen = icmp eq i64 %seen, %phase_count
    br i1 %all_seen, label %find_threads, label %survey_one

survey_one:
    %seen_at = getelementptr %Phase, ptr %phases, i64 %seen
    %phase = load %Phase, ptr %seen_at
    %tasks = extractvalue %Phase %phase, 0
    %own_work_ns = extractvalue %Phase %phase, 1
    %own_scratch = extractvalue %Phase %phase, 2
    %has_tasks = icmp sgt i64 %tasks, 0
    %needed_scratch = select i1 %has_tasks, i64 %own_scratch, i64 0
    %own_useful = call i64 @shares(i64 %tasks, i64 %own_work_ns, i64 $warm_thread_work_ns)
    %more_work_ns = call i64 @llvm.uadd.sat.i64(i64 %work_ns, i64 %own_work_ns)
    %more_scratch = call i64 @llvm.umax.i64(i64 %most_scratch, i64 %needed_scratch)
    %more_useful = call i64 @llvm.umax.i64(i64 %useful, i64 %own_useful)
    %next_seen = add i64 %seen, 1
    br label %survey

find_threads:
    %threads = call i64 @find_threads(ptr %frame, i64 %useful)
    %has_raised = icmp slt i64 %threads, 0
    br i1 %has_raised, label %raised, label %ready

ready:
    br i1 %is_dry, label %done, label %find_memory

find_memory:
    ; One block holds the workspace, then the scratch of each thread.
    %wanted = load i64, ptr %sizes
    %shared_bytes = call i64 @whole_pages(i64 %wanted)
    %scratch_bytes = call i64 @whole_pages(i64 %most_scratch)
    %all_scratch_bytes = mul i64 %scratch_bytes, %threads
    %bytes = add i64 %shared_bytes, %all_scratch_bytes
    %workspace = call ptr @workspace(ptr %frame, i64 %bytes)
    %no_memory = icmp eq ptr %workspace, null
    br i1 %no_memory, label %raised, label %start

start:
    %workspace_slot = getelementptr i64, ptr %params, i64 1
    store ptr %workspace, ptr %workspace_slot
    %scratch = getelementptr i8, ptr %workspace, i64 %shared_bytes
    %is_long = icmp uge i64 %work_ns, $long_kernel_ns
    call i1 @detach_if(ptr %frame, i1 %is_long)
    br label %next

next:
    %index = phi i64 [ 0, %start ], [ %following, %run_one ]
    %all_run = icmp eq i64 %index, %phase_count
    br i1 %all_run, label %account, label %run_one

run_one:
    %function_at = getelementptr ptr, ptr %functions, i64 %index
    %function = load ptr, ptr %function_at
    %phase_at = getelementptr %Phase, ptr %phases, i64 %index
    call void @run_phase(
        ptr %frame, ptr %function, ptr %phase_at, ptr %params, i64 %threads,
        ptr %scratch, i64 %scratch_bytes)
    %following = add i64 %index, 1
    br label %next

account:
    %spent_at = getelementptr %Frame, ptr %frame, i64 0, i32 3
    call void @add(ptr %spent_at, i64 %work_ns)
    call i1 @attach(ptr %frame)
    call void @drop_workspace(ptr %frame)
    atomicrmw add ptr @kernel_runs, i64 1 monotonic
    %status = load i64, ptr %params
    %has_failed = icmp ne i64 %status, 0
    %ending = select i1 %has_failed, i64 $FAILED, i64 0
    ret i64 %ending

done:
    ret i64 0

raised:
    ret i64 $RAISED
}

; Each thread's scratch is whole pages, or one core's prefetcher would run on into another's. No
; machine has 2**52 bytes, and below that the sum of the sizes cannot overflow.
define internal i64 @whole_pages(i64 %bytes) alwaysinline nounwind {
    %bounded = call i64 @llvm.umin.i64(i64 %bytes, i64 u0x10000000000000)
    %padded = add i64 %bounded, 4095
    %pages = and i64 %padded, -4096
    ret i64 %pages
}

; How many of so many threads are allowed. Python starts those that the pool lacks. -1 if it raised.
define internal i64 @find_threads(ptr %frame, i64 %useful) alwaysinline nounwind {
entry:
    %program = call %Program @program_of(ptr %frame)
    %limit_at = extractvalue %Program %program, 7
    %limit = load i64, ptr %limit_at
    %allowed = call i64 @llvm.umin.i64(i64 %useful, i64 %limit)
    %threads = call i64 @llvm.umin.i64(i64 %allowed, i64 $max_threads)
    %is_parallel = icmp sgt i64 %threads, 1
    br i1 %is_parallel, label %look, label %done

look:
    %openmp = extractvalue %Program %program, 8
    %is_own_team = icmp eq ptr %openmp, null
    %own_threads = select i1 %is_own_team, i64 %threads, i64 1
    %pool_threads = load atomic i64, ptr @pool_threads acquire, align 8
    %enough = icmp sle i64 %own_threads, %pool_threads
    br i1 %enough, label %done, label %grow

grow:
    %was_detached = call i1 @attach(ptr %frame)
    %argument = call ptr @PyLong_FromLongLong(i64 %own_threads)
    %result = call ptr @PyObject_CallOneArg(ptr @grow_pool, ptr %argument)
    call void @Py_DecRef(ptr %argument)
    call void @Py_DecRef(ptr %result)
    call i1 @detach_if(ptr %frame, i1 %was_detached)
    %has_raised = icmp eq ptr %result, null
    %has_no_pool = icmp eq ptr %result, @none
    %available = select i1 %has_no_pool, i64 1, i64 %threads
    %answer = select i1 %has_raised, i64 -1, i64 %available
    ret i64 %answer

done:
    ret i64 %threads
}

define internal void @run_phase(
    ptr %frame, ptr %function, ptr %phase_at, ptr %params, i64 %limit, ptr %scratch, i64 %each
) alwaysinline nounwind {
entry:
    %phase = load %Phase, ptr %phase_at
    %tasks = extractvalue %Phase %phase, 0
    %work_ns = extractvalue %Phase %phase, 1
    %has_tasks = icmp sgt i64 %tasks, 0
    br i1 %has_tasks, label %divide, label %done

divide:
    %useful_threads = call i64 @shares(i64 %tasks, i64 %work_ns, i64 $warm_thread_work_ns)
    %threads = call i64 @llvm.smin.i64(i64 %useful_threads, i64 %limit)
    %is_parallel = icmp sgt i64 %threads, 1
    br i1 %is_parallel, label %together, label %alone

together:
    %cold_threads = call i64 @shares(i64 %tasks, i64 %work_ns, i64 $cold_thread_work_ns)
    %chunks = call i64 @shares(i64 %tasks, i64 %work_ns, i64 $chunk_work_ns)
    %grain = udiv i64 %tasks, %chunks
    %program = call %Program @program_of(ptr %frame)
    %openmp = extractvalue %Program %program, 8
    %run_in_pool = load ptr, ptr @run_in_pool
    %has_run = call i1 %run_in_pool(
        ptr %function, ptr %params, ptr %scratch, i64 %each,
        i64 %tasks, i64 %grain, i64 %threads, i64 %cold_threads, ptr %openmp)
    br i1 %has_run, label %done, label %alone

alone:
    call void %function(ptr %params, i64 0, i64 %tasks, ptr %scratch)
    br label %done

done:
    ret void
}

; Into how many shares some tasks can be cut, if each must have so much work.
define internal i64 @shares(i64 %tasks, i64 %work_ns, i64 %least_ns) alwaysinline nounwind {
    %repaid = udiv i64 %work_ns, %least_ns
    %most = call i64 @llvm.umin.i64(i64 %repaid, i64 %tasks)
    %shares = call i64 @llvm.umax.i64(i64 %most, i64 1)
    ret i64 %shares
}
