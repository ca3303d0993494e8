; A call of a program: its frame, and the loop that runs a batch of the functions in `calls.ll`.
; `compile/emitting/frame.py` says what those are. `executable.py` packs a %Program, and `engine.py`
; joins the files and fills in the names that start with a dollar sign.

; The words that a frame starts with follow this.
%Program = type {
    ptr,  ; 0: its function
    ptr,  ; 1: its table of calls
    i64,  ; 2: arguments, other than the numbers
    i64,  ; 3: objects
    i64,  ; 4: words of numbers
    i64,  ; 5: other words
    i64,  ; 6: clocks
    ptr,  ; 7: where the limit on threads is kept
    ptr,  ; 8: the %OpenMP of pool.ll whose threads run its kernels, or null for our own
    ptr,  ; 9: in a profile, the Python function that is given the words and the clocks
    ptr   ; 10: and one that waits for a GPU, or null
}
; All that a call changes is here or in its own words, so calls may overlap.
%Frame = type {
    ptr,  ; 0: its words
    ptr,  ; 1: its %Program
    ptr,  ; 2: the thread's state while it has let go of the GIL, or else null
    i64,  ; 3: nanoseconds of work since it last looked for a signal
    ptr,  ; 4: the block that has its workspace
    i64,  ; 5: the bytes of that workspace
    ptr,  ; 6: in a profile, a count and a time for each clock
    ptr   ; 7: the list of its results
}

; CPython's PyMethodDef. 128 is METH_FASTCALL.
@method = global { ptr, ptr, i32, ptr } { ptr @name, ptr @enter, i32 128, ptr null }
@name = private constant [8 x i8] c"program\00"
@bad_arguments = private constant [52 x i8] c"a program takes %zd bytes of numbers and %zd arrays\00"
@calls = internal constant [$call_count x ptr] [$calls]

@is_profiling = external global i8
@UnexpectedResult = external global i8
@RunFailure = external global i8
@none = external global i8
@bytes_type = external global i8
@PyExc_TypeError = external global ptr
declare i64 @PyBytes_Size(ptr)
declare ptr @PyBytes_FromStringAndSize(ptr, i64)
declare ptr @PyErr_Format(ptr, ptr, ...)
declare ptr @PyErr_NoMemory()
declare void @PyErr_SetNone(ptr)
declare void @PyEval_RestoreThread(ptr)
declare ptr @PyEval_SaveThread()
declare ptr @PyMem_Calloc(i64, i64)
declare void @PyMem_Free(ptr)
declare ptr @PyObject_CallOneArg(ptr, ptr)
declare void @Py_DecRef(ptr)
declare ptr @Py_NewRef(ptr)

; program(numbers, *arrays). `self` is a tuple whose first item is a bytes that holds the %Program.
define internal ptr @enter(ptr %self, ptr %arguments, i64 %argument_count) nounwind {
entry:
    %frame = alloca %Frame
    %few = alloca [128 x i64]
    %items = getelementptr i8, ptr %self, i64 $tuple_items
    %packed = load ptr, ptr %items
    %program_at = getelementptr i8, ptr %packed, i64 $bytes_data
    %program = load %Program, ptr %program_at
    %array_count = extractvalue %Program %program, 2
    %object_count = extractvalue %Program %program, 3
    %number_words = extractvalue %Program %program, 4
    %other_words = extractvalue %Program %program, 5
    %number_bytes = mul i64 %number_words, 8
    %given_arrays = sub i64 %argument_count, 1
    %count_is_right = icmp eq i64 %given_arrays, %array_count
    br i1 %count_is_right, label %check_type, label %type_error

check_type:
    %numbers = load ptr, ptr %arguments
    %type_at = getelementptr i8, ptr %numbers, i64 $type_offset
    %type = load ptr, ptr %type_at
    %is_bytes = icmp eq ptr %type, @bytes_type
    br i1 %is_bytes, label %check_size, label %type_error

check_size:
    %given_bytes = call i64 @PyBytes_Size(ptr %numbers)
    %size_is_right = icmp eq i64 %given_bytes, %number_bytes
    br i1 %size_is_right, label %allocate, label %type_error

allocate:
    %switch = load atomic i8, ptr @is_profiling monotonic, align 1
    %is_timed = icmp ne i8 %switch, 0
    %clocks = extractvalue %Program %program, 6
    %all_clock_words = mul i64 %clocks, 2
    %clock_words = select i1 %is_timed, i64 %all_clock_words, i64 0
    %own_words = add i64 %number_words, %other_words
    %word_count = add i64 %own_words, %clock_words
    %total = add i64 %object_count, %word_count
    %is_short = icmp ule i64 %total, 128
    br i1 %is_short, label %on_stack, label %on_heap

on_stack:
    %total_bytes = mul i64 %total, 8
    call void @llvm.memset.p0.i64(ptr %few, i8 0, i64 %total_bytes, i1 false)
    br label %fill

on_heap:
    %many = call ptr @PyMem_Calloc(i64 %total, i64 8)
    %no_memory = icmp eq ptr %many, null
    br i1 %no_memory, label %memory_error, label %fill

fill:
    %memory = phi ptr [ %few, %on_stack ], [ %many, %on_heap ]
    %words = getelementptr i64, ptr %memory, i64 %object_count
    %number_data = getelementptr i8, ptr %numbers, i64 $bytes_data
    call void @llvm.memcpy.p0.p0.i64(ptr %words, ptr %number_data, i64 %number_bytes, i1 false)
    %others = getelementptr i64, ptr %words, i64 %number_words
    %constants = getelementptr %Program, ptr %program_at, i64 1
    %other_bytes = mul i64 %other_words, 8
    call void @llvm.memcpy.p0.p0.i64(ptr %others, ptr %constants, i64 %other_bytes, i1 false)
    %after_words = getelementptr i64, ptr %words, i64 %own_words
    %times = select i1 %is_timed, ptr %after_words, ptr null
    %frame.0 = insertvalue %Frame zeroinitializer, ptr %words, 0
    %frame.1 = insertvalue %Frame %frame.0, ptr %program_at, 1
    %frame.6 = insertvalue %Frame %frame.1, ptr %times, 6
    store %Frame %frame.6, ptr %frame
    br label %take

take:
    %taken = phi i64 [ 0, %fill ], [ %position, %take_one ]
    %all_taken = icmp eq i64 %taken, %array_count
    br i1 %all_taken, label %run, label %take_one

take_one:
    %position = add i64 %taken, 1
    %argument_at = getelementptr ptr, ptr %arguments, i64 %position
    %argument = load ptr, ptr %argument_at
    %owned = call ptr @Py_NewRef(ptr %argument)
    %below = sub i64 0, %position
    %object_at = getelementptr ptr, ptr %words, i64 %below
    store ptr %owned, ptr %object_at
    br label %take

run:
    %function = extractvalue %Program %program, 0
    %ending = call i64 %function(ptr %frame, ptr %words)
    call i1 @attach(ptr %frame)
    call void @drop_workspace(ptr %frame)
    br label %release

release:
    %released = phi i64 [ 0, %run ], [ %next_released, %release_one ]
    %all_released = icmp eq i64 %released, %object_count
    br i1 %all_released, label %conclude, label %release_one

release_one:
    %held_at = getelementptr ptr, ptr %memory, i64 %released
    %held = load ptr, ptr %held_at
    call void @Py_DecRef(ptr %held)
    %next_released = add i64 %released, 1
    br label %release

conclude:
    %result = call ptr @conclude(ptr %frame, i64 %ending, i64 %word_count)
    br i1 %is_short, label %done, label %free

free:
    call void @PyMem_Free(ptr %memory)
    br label %done

done:
    ret ptr %result

type_error:
    %exception = load ptr, ptr @PyExc_TypeError
    call ptr (ptr, ptr, ...) @PyErr_Format(
        ptr %exception, ptr @bad_arguments, i64 %number_bytes, i64 %array_count)
    ret ptr null

memory_error:
    call ptr @PyErr_NoMemory()
    ret ptr null
}

; What the caller gets for an ending. A profile is told of a call that is done.
define internal ptr @conclude(ptr %frame_at, i64 %ending, i64 %word_count) alwaysinline nounwind {
entry:
    %frame = load %Frame, ptr %frame_at
    switch i64 %ending, label %raised [
        i64 $DONE, label %done
        i64 $MISS, label %miss
        i64 $UNEXPECTED, label %unexpected
        i64 $FAILED, label %failed
    ]

done:
    %results = extractvalue %Frame %frame, 7
    %times = extractvalue %Frame %frame, 6
    %is_timed = icmp ne ptr %times, null
    br i1 %is_timed, label %report, label %return

report:
    %program = call %Program @program_of(ptr %frame_at)
    %record = extractvalue %Program %program, 9
    %words = extractvalue %Frame %frame, 0
    %answer = call ptr @call_with_words(ptr %record, ptr %words, i64 %word_count)
    call void @Py_DecRef(ptr %answer)
    %has_raised = icmp eq ptr %answer, null
    br i1 %has_raised, label %discard, label %return

discard:
    call void @Py_DecRef(ptr %results)
    br label %raised

return:
    ret ptr %results

miss:
    %none = call ptr @Py_NewRef(ptr @none)
    ret ptr %none

unexpected:
    call void @PyErr_SetNone(ptr @UnexpectedResult)
    br label %raised

failed:
    call void @PyErr_SetNone(ptr @RunFailure)
    br label %raised

raised:
    ret ptr null
}

; A row is the number of a function, a count, and so many operands. A batch ends with -1.
define i64 @run_batch(ptr %frame, i64 %batch) nounwind {
entry:
    %words = load ptr, ptr %frame
    %program = call %Program @program_of(ptr %frame)
    %table = extractvalue %Program %program, 1
    %times_at = getelementptr %Frame, ptr %frame, i64 0, i32 6
    %times = load ptr, ptr %times_at
    %is_timed = icmp ne ptr %times, null
    %form = zext i1 %is_timed to i64
    %start_at = getelementptr [2 x i64], ptr %table, i64 %batch, i64 %form
    %start = load i64, ptr %start_at
    %first = getelementptr i64, ptr %table, i64 %start
    br label %next

next:
    %row = phi ptr [ %first, %entry ], [ %following, %call ]
    %number = load i64, ptr %row
    %is_over = icmp slt i64 %number, 0
    br i1 %is_over, label %done, label %call

call:
    %count = call i64 @immediate(ptr %row, i64 1)
    %operands = getelementptr i64, ptr %row, i64 2
    %following = getelementptr i64, ptr %operands, i64 %count
    %function_at = getelementptr ptr, ptr @calls, i64 %number
    %function = load ptr, ptr %function_at
    %status = call i64 %function(ptr %frame, ptr %words, ptr %operands, i64 %count)
    %goes_on = icmp eq i64 %status, 0
    br i1 %goes_on, label %next, label %done

done:
    %ending = phi i64 [ 0, %next ], [ %status, %call ]
    ret i64 %ending
}

define internal %Program @program_of(ptr %frame) alwaysinline nounwind {
    %field = getelementptr %Frame, ptr %frame, i64 0, i32 1
    %program_at = load ptr, ptr %field
    %program = load %Program, ptr %program_at
    ret %Program %program
}

; Take the GIL, if this call has let go of it. True if it had.
define internal i1 @attach(ptr %frame) alwaysinline nounwind {
entry:
    %state_at = getelementptr %Frame, ptr %frame, i64 0, i32 2
    %state = load ptr, ptr %state_at
    %was_detached = icmp ne ptr %state, null
    br i1 %was_detached, label %take, label %done

take:
    call void @PyEval_RestoreThread(ptr %state)
    store ptr null, ptr %state_at
    br label %done

done:
    ret i1 %was_detached
}

; Let go of the GIL, if that is wanted and this call has it. True if it has done so.
define internal i1 @detach_if(ptr %frame, i1 %is_wanted) alwaysinline nounwind {
entry:
    %is_attached = call i1 @is_attached(ptr %frame)
    %detaches = and i1 %is_wanted, %is_attached
    br i1 %detaches, label %let_go, label %done

let_go:
    %state = call ptr @PyEval_SaveThread()
    %state_at = getelementptr %Frame, ptr %frame, i64 0, i32 2
    store ptr %state, ptr %state_at
    br label %done

done:
    ret i1 %detaches
}

define internal i1 @is_attached(ptr %frame) alwaysinline nounwind {
    %state_at = getelementptr %Frame, ptr %frame, i64 0, i32 2
    %state = load ptr, ptr %state_at
    %answer = icmp eq ptr %state, null
    ret i1 %answer
}

; Call a Python function with a bytes that holds some words. Null if it raised.
define internal ptr @call_with_words(ptr %function, ptr %words, i64 %count) nounwind {
entry:
    %size = mul i64 %count, 8
    %packed = call ptr @PyBytes_FromStringAndSize(ptr %words, i64 %size)
    %no_memory = icmp eq ptr %packed, null
    br i1 %no_memory, label %failed, label %call

call:
    %result = call ptr @PyObject_CallOneArg(ptr %function, ptr %packed)
    call void @Py_DecRef(ptr %packed)
    ret ptr %result

failed:
    ret ptr null
}

; The ways to read an operand: as it is, or as the position of a word.

define internal i64 @immediate(ptr %operands, i64 %index) alwaysinline nounwind {
    %operand_at = getelementptr i64, ptr %operands, i64 %index
    %operand = load i64, ptr %operand_at
    ret i64 %operand
}

define internal ptr @place(ptr %words, ptr %operands, i64 %index) alwaysinline nounwind {
    %position = call i64 @immediate(ptr %operands, i64 %index)
    %place = getelementptr i64, ptr %words, i64 %position
    ret ptr %place
}

define internal i64 @word(ptr %words, ptr %operands, i64 %index) alwaysinline nounwind {
    %place = call ptr @place(ptr %words, ptr %operands, i64 %index)
    %word = load i64, ptr %place
    ret i64 %word
}

define internal ptr @pointer(ptr %words, ptr %operands, i64 %index) alwaysinline nounwind {
    %place = call ptr @place(ptr %words, ptr %operands, i64 %index)
    %pointer = load ptr, ptr %place
    ret ptr %pointer
}

; Copy the words that some operands name, each times a factor.
define internal void @gather(
    ptr %to, ptr %words, ptr %operands, i64 %first, i64 %count, i64 %factor
) alwaysinline nounwind {
entry:
    %some = getelementptr i64, ptr %operands, i64 %first
    br label %next

next:
    %index = phi i64 [ 0, %entry ], [ %following, %copy ]
    %is_over = icmp eq i64 %index, %count
    br i1 %is_over, label %done, label %copy

copy:
    %word = call i64 @word(ptr %words, ptr %some, i64 %index)
    %scaled = mul i64 %word, %factor
    %target = getelementptr i64, ptr %to, i64 %index
    store i64 %scaled, ptr %target
    %following = add i64 %index, 1
    br label %next

done:
    ret void
}

; Hand a new object to the frame, in place of any that it has there. Null stands for an exception.
define internal i64 @keep(ptr %words, ptr %operands, i64 %index, ptr %object) alwaysinline nounwind {
    %place = call ptr @place(ptr %words, ptr %operands, i64 %index)
    %old = load ptr, ptr %place
    store ptr %object, ptr %place
    call void @Py_DecRef(ptr %old)
    %has_raised = icmp eq ptr %object, null
    %status = select i1 %has_raised, i64 $RAISED, i64 0
    ret i64 %status
}
