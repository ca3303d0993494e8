; The functions that a program's table names, but for those in `launcher.ll`.
; Each returns 0, or the ending of the call. Its comment lists its operands. One in brackets is a
; number, and any other is a position in the frame. One that needs the GIL takes it, and keeps it.

@ndarray_type = external global i8
declare ptr @new_array(ptr, i64, ptr, ptr, i64, i64)  ; In blocks.ll.
declare ptr @PyArray_NewFromDescr(ptr, ptr, i32, ptr, ptr, ptr, i32, ptr)
declare ptr @PyArray_Scalar(ptr, ptr, ptr)
declare i32 @PyArray_SetBaseObject(ptr, ptr)

declare i32 @PyErr_CheckSignals()
declare ptr @PyErr_Occurred()
declare ptr @PyList_New(i64)
declare i32 @PyList_SetItem(ptr, i64, ptr)
declare i64 @PyLong_AsLongLong(ptr)
declare ptr @PyLong_FromLongLong(i64)
declare ptr @PyObject_CallNoArgs(ptr)
declare i32 @PyObject_RichCompareBool(ptr, ptr, i32)
declare ptr @PyObject_Vectorcall(ptr, ptr, i64, ptr)
declare ptr @PySequence_GetItem(ptr, i64)
declare ptr @PyTuple_GetItem(ptr, i64)
declare ptr @PyTuple_New(i64)
declare i32 @PyTuple_SetItem(ptr, i64, ptr)
declare i64 @PyTuple_Size(ptr)
declare i32 @PyType_IsSubtype(ptr, ptr)

; The start of NumPy's PyArrayObject, after the object header: data, rank, shape, strides, base,
; dtype and flags.
%NDArray = type { ptr, i32, ptr, ptr, ptr, ptr, i32 }

define internal %NDArray @fields(ptr %array) alwaysinline nounwind {
    %fields_at = getelementptr i8, ptr %array, i64 $data_offset
    %fields = load %NDArray, ptr %fields_at
    ret %NDArray %fields
}

; array, address, dtype, [itemsize], [is temporary], each size, [each axis, from the innermost]
define internal i64 @allocate(ptr %frame, ptr %words, ptr %operands, i64 %count) nounwind {
entry:
    call i1 @attach(ptr %frame)
    %listed = sub i64 %count, 5
    %rank = lshr i64 %listed, 1
    %shape = alloca i64, i64 %listed
    %strides = getelementptr i64, ptr %shape, i64 %rank
    call void @gather(ptr %shape, ptr %words, ptr %operands, i64 5, i64 %rank, i64 1)
    %itemsize = call i64 @immediate(ptr %operands, i64 3)
    %first_axis = add i64 %rank, 5
    br label %next

next:
    %index = phi i64 [ %first_axis, %entry ], [ %following, %step ]
    %bytes = phi i64 [ %itemsize, %entry ], [ %more_bytes, %step ]
    %is_over = icmp eq i64 %index, %count
    br i1 %is_over, label %make, label %step

step:
    %axis = call i64 @immediate(ptr %operands, i64 %index)
    %stride_at = getelementptr i64, ptr %strides, i64 %axis
    store i64 %bytes, ptr %stride_at
    %size = call i64 @immediate(ptr %shape, i64 %axis)
    %more_bytes = mul i64 %bytes, %size
    %following = add i64 %index, 1
    br label %next

make:
    %dtype = call ptr @pointer(ptr %words, ptr %operands, i64 2)
    %is_temporary = call i64 @immediate(ptr %operands, i64 4)
    %array = call ptr @new_array(
        ptr %dtype, i64 %rank, ptr %shape, ptr %strides, i64 %bytes, i64 %is_temporary)
    %status = call i64 @keep(ptr %words, ptr %operands, i64 0, ptr %array)
    %is_made = icmp eq i64 %status, 0
    br i1 %is_made, label %note, label %done

note:
    %fields = call %NDArray @fields(ptr %array)
    %data = extractvalue %NDArray %fields, 0
    %address = call ptr @place(ptr %words, ptr %operands, i64 1)
    store ptr %data, ptr %address
    br label %done

done:
    ret i64 %status
}

; array, its owner or null, address, offset, dtype, [unit], [is writable], each size, each stride
define internal i64 @view(ptr %frame, ptr %words, ptr %operands, i64 %count) nounwind {
entry:
    call i1 @attach(ptr %frame)
    %listed = sub i64 %count, 7
    %rank = lshr i64 %listed, 1
    %shape = alloca i64, i64 %listed
    %strides = getelementptr i64, ptr %shape, i64 %rank
    %unit = call i64 @immediate(ptr %operands, i64 5)
    %first_stride = add i64 %rank, 7
    call void @gather(ptr %shape, ptr %words, ptr %operands, i64 7, i64 %rank, i64 1)
    call void @gather(ptr %strides, ptr %words, ptr %operands, i64 %first_stride, i64 %rank, i64 %unit)
    %address = call ptr @pointer(ptr %words, ptr %operands, i64 2)
    %offset = call i64 @word(ptr %words, ptr %operands, i64 3)
    %data = getelementptr i8, ptr %address, i64 %offset
    %owner = call ptr @pointer(ptr %words, ptr %operands, i64 1)
    %has_owner = icmp ne ptr %owner, null
    br i1 %has_owner, label %inherit, label %make

inherit:
    %fields = call %NDArray @fields(ptr %owner)
    %owner_flags = extractvalue %NDArray %fields, 6
    br label %make

make:
    %allowed = phi i32 [ -1, %entry ], [ %owner_flags, %inherit ]
    %is_writable = call i64 @immediate(ptr %operands, i64 6)
    %bit = trunc i64 %is_writable to i32
    %wanted = mul i32 %bit, 1024  ; NPY_ARRAY_WRITEABLE
    %flags = and i32 %wanted, %allowed
    %dtype = call ptr @pointer(ptr %words, ptr %operands, i64 4)
    %owned_dtype = call ptr @Py_NewRef(ptr %dtype)
    %short_rank = trunc i64 %rank to i32
    %array = call ptr @PyArray_NewFromDescr(
        ptr @ndarray_type, ptr %owned_dtype, i32 %short_rank, ptr %shape, ptr %strides,
        ptr %data, i32 %flags, ptr null)
    %status = call i64 @keep(ptr %words, ptr %operands, i64 0, ptr %array)
    %is_made = icmp eq i64 %status, 0
    %is_tied = and i1 %is_made, %has_owner
    br i1 %is_tied, label %tie, label %done

tie:
    %base = call ptr @Py_NewRef(ptr %owner)
    %answer = call i32 @PyArray_SetBaseObject(ptr %array, ptr %base)
    %has_failed = icmp ne i32 %answer, 0
    %last_status = select i1 %has_failed, i64 $RAISED, i64 0
    ret i64 %last_status

done:
    ret i64 %status
}

; array, the first of the words for its address, sizes and strides, its dtype or null, [rank],
; [the bits by which a stride is shifted]
define internal i64 @measure(ptr %frame, ptr %words, ptr %operands, i64 %count) nounwind {
entry:
    call i1 @attach(ptr %frame)
    %array = call ptr @pointer(ptr %words, ptr %operands, i64 0)
    %type_at = getelementptr i8, ptr %array, i64 $type_offset
    %type = load ptr, ptr %type_at
    %is_exact = icmp eq ptr %type, @ndarray_type
    br i1 %is_exact, label %check_rank, label %check_type

check_type:
    %is_subtype = call i32 @PyType_IsSubtype(ptr %type, ptr @ndarray_type)
    %is_array = icmp ne i32 %is_subtype, 0
    br i1 %is_array, label %check_rank, label %unexpected

check_rank:
    %fields = call %NDArray @fields(ptr %array)
    %rank = call i64 @immediate(ptr %operands, i64 3)
    %short_rank = extractvalue %NDArray %fields, 1
    %actual_rank = sext i32 %short_rank to i64
    %same_rank = icmp eq i64 %rank, %actual_rank
    br i1 %same_rank, label %find_dtype, label %unexpected

find_dtype:
    %dtype = call ptr @pointer(ptr %words, ptr %operands, i64 2)
    %is_trusted = icmp eq ptr %dtype, null
    br i1 %is_trusted, label %copy, label %check_dtype

check_dtype:
    %actual_dtype = extractvalue %NDArray %fields, 5
    %answer = call i32 @PyObject_RichCompareBool(ptr %dtype, ptr %actual_dtype, i32 2)  ; Py_EQ
    switch i32 %answer, label %raised [ i32 0, label %unexpected  i32 1, label %copy ]

copy:
    %address = call ptr @place(ptr %words, ptr %operands, i64 1)
    %data = extractvalue %NDArray %fields, 0
    store ptr %data, ptr %address
    %sizes = getelementptr i64, ptr %address, i64 1
    %steps = getelementptr i64, ptr %sizes, i64 %rank
    %shape = extractvalue %NDArray %fields, 2
    %strides = extractvalue %NDArray %fields, 3
    %shift = call i64 @immediate(ptr %operands, i64 4)
    br label %next

next:
    %axis = phi i64 [ 0, %copy ], [ %following, %copy_axis ]
    %is_over = icmp eq i64 %axis, %rank
    br i1 %is_over, label %done, label %copy_axis

copy_axis:
    %size = call i64 @immediate(ptr %shape, i64 %axis)
    %size_at = getelementptr i64, ptr %sizes, i64 %axis
    store i64 %size, ptr %size_at
    %stride = call i64 @immediate(ptr %strides, i64 %axis)
    %step = ashr i64 %stride, %shift
    %step_at = getelementptr i64, ptr %steps, i64 %axis
    store i64 %step, ptr %step_at
    %following = add i64 %axis, 1
    br label %next

done:
    ret i64 0

unexpected:
    ret i64 $UNEXPECTED

raised:
    ret i64 $RAISED
}

; As `measure`, through Python: array, the first word, the function, [words after the address]
define internal i64 @ask(ptr %frame, ptr %words, ptr %operands, i64 %count) nounwind {
entry:
    call i1 @attach(ptr %frame)
    %array = call ptr @pointer(ptr %words, ptr %operands, i64 0)
    %first = call ptr @place(ptr %words, ptr %operands, i64 1)
    %function = call ptr @pointer(ptr %words, ptr %operands, i64 2)
    %last = call i64 @immediate(ptr %operands, i64 3)
    %answer = call ptr @PyObject_CallOneArg(ptr %function, ptr %array)
    %has_raised = icmp eq ptr %answer, null
    br i1 %has_raised, label %raised, label %look

look:
    %is_one = icmp eq i64 %last, 0
    br i1 %is_one, label %read_one, label %check_length

read_one:
    %address = call i64 @PyLong_AsLongLong(ptr %answer)
    store i64 %address, ptr %first
    br label %done

check_length:
    %length = call i64 @PyTuple_Size(ptr %answer)
    %wanted = add i64 %last, 1
    %fits = icmp eq i64 %length, %wanted
    br i1 %fits, label %read_next, label %done

read_next:
    %index = phi i64 [ 0, %check_length ], [ %following, %read_next ]
    %item = call ptr @PyTuple_GetItem(ptr %answer, i64 %index)
    %word = call i64 @PyLong_AsLongLong(ptr %item)
    %word_at = getelementptr i64, ptr %first, i64 %index
    store i64 %word, ptr %word_at
    %following = add i64 %index, 1
    %more = icmp slt i64 %following, %length
    br i1 %more, label %read_next, label %done

done:
    %status = phi i64 [ 0, %read_one ], [ $UNEXPECTED, %check_length ], [ 0, %read_next ]
    call void @Py_DecRef(ptr %answer)
    %error = call ptr @PyErr_Occurred()
    %is_sound = icmp eq ptr %error, null
    %ending = select i1 %is_sound, i64 %status, i64 $RAISED
    ret i64 %ending

raised:
    ret i64 $RAISED
}

; the address and the offset of the destination, those of the source, bytes
define internal i64 @move(ptr %frame, ptr %words, ptr %operands, i64 %count) nounwind {
    %to_base = call ptr @pointer(ptr %words, ptr %operands, i64 0)
    %to_offset = call i64 @word(ptr %words, ptr %operands, i64 1)
    %source_base = call ptr @pointer(ptr %words, ptr %operands, i64 2)
    %source_offset = call i64 @word(ptr %words, ptr %operands, i64 3)
    %bytes = call i64 @word(ptr %words, ptr %operands, i64 4)
    %to = getelementptr i8, ptr %to_base, i64 %to_offset
    %source = getelementptr i8, ptr %source_base, i64 %source_offset
    call void @llvm.memmove.p0.p0.i64(ptr %to, ptr %source, i64 %bytes, i1 false)
    ret i64 0
}

; two words that must be equal
define internal i64 @expect(ptr %frame, ptr %words, ptr %operands, i64 %count) nounwind {
    %actual = call i64 @word(ptr %words, ptr %operands, i64 0)
    %expected = call i64 @word(ptr %words, ptr %operands, i64 1)
    %are_equal = icmp eq i64 %actual, %expected
    %status = select i1 %are_equal, i64 0, i64 $UNEXPECTED
    ret i64 %status
}

; NumPy's scalar, dtype, its one or two words
define internal i64 @scalar(ptr %frame, ptr %words, ptr %operands, i64 %count) nounwind {
    call i1 @attach(ptr %frame)
    %data = alloca [2 x i64], align 16
    %length = sub i64 %count, 2
    call void @gather(ptr %data, ptr %words, ptr %operands, i64 2, i64 %length, i64 1)
    %dtype = call ptr @pointer(ptr %words, ptr %operands, i64 1)
    %scalar = call ptr @PyArray_Scalar(ptr %data, ptr %dtype, ptr null)
    %status = call i64 @keep(ptr %words, ptr %operands, i64 0, ptr %scalar)
    ret i64 %status
}

; tuple, each of its integers
define internal i64 @box(ptr %frame, ptr %words, ptr %operands, i64 %count) nounwind {
entry:
    call i1 @attach(ptr %frame)
    %length = sub i64 %count, 1
    %tuple = call ptr @PyTuple_New(i64 %length)
    %status = call i64 @keep(ptr %words, ptr %operands, i64 0, ptr %tuple)
    %is_made = icmp eq i64 %status, 0
    br i1 %is_made, label %next, label %raised

next:
    %index = phi i64 [ 0, %entry ], [ %following, %put ]
    %is_full = icmp eq i64 %index, %length
    br i1 %is_full, label %done, label %make

make:
    %following = add i64 %index, 1
    %word = call i64 @word(ptr %words, ptr %operands, i64 %following)
    %item = call ptr @PyLong_FromLongLong(i64 %word)
    %no_memory = icmp eq ptr %item, null
    br i1 %no_memory, label %raised, label %put

put:
    call i32 @PyTuple_SetItem(ptr %tuple, i64 %index, ptr %item)
    br label %next

done:
    ret i64 0

raised:
    ret i64 $RAISED
}

; [whether it returns its one result itself], [arguments], function, each argument, each result
define internal i64 @call(ptr %frame, ptr %words, ptr %operands, i64 %count) nounwind {
entry:
    call i1 @attach(ptr %frame)
    %given = call i64 @immediate(ptr %operands, i64 1)
    %arguments = alloca i64, i64 %given
    call void @gather(ptr %arguments, ptr %words, ptr %operands, i64 3, i64 %given, i64 1)
    %function = call ptr @pointer(ptr %words, ptr %operands, i64 2)
    %returned = call ptr @PyObject_Vectorcall(ptr %function, ptr %arguments, i64 %given, ptr null)
    %first = add i64 %given, 3
    %has_raised = icmp eq ptr %returned, null
    br i1 %has_raised, label %raised, label %look

look:
    %gives_one = call i64 @immediate(ptr %operands, i64 0)
    %is_result = icmp ne i64 %gives_one, 0
    br i1 %is_result, label %keep_one, label %next

keep_one:
    call i64 @keep(ptr %words, ptr %operands, i64 %first, ptr %returned)
    ret i64 0

next:
    %index = phi i64 [ %first, %look ], [ %following, %keep ]
    %is_over = icmp eq i64 %index, %count
    br i1 %is_over, label %done, label %keep

keep:
    %position = sub i64 %index, %first
    %item = call ptr @PySequence_GetItem(ptr %returned, i64 %position)
    %status = call i64 @keep(ptr %words, ptr %operands, i64 %index, ptr %item)
    %following = add i64 %index, 1
    %goes_on = icmp eq i64 %status, 0
    br i1 %goes_on, label %next, label %done

done:
    %ending = phi i64 [ 0, %next ], [ %status, %keep ]
    call void @Py_DecRef(ptr %returned)
    ret i64 %ending

raised:
    ret i64 $RAISED
}

; each object
define internal i64 @release(ptr %frame, ptr %words, ptr %operands, i64 %count) nounwind {
entry:
    call i1 @attach(ptr %frame)
    br label %next

next:
    %index = phi i64 [ 0, %entry ], [ %following, %next ]
    call i64 @keep(ptr %words, ptr %operands, i64 %index, ptr null)
    %following = add i64 %index, 1
    %more = icmp slt i64 %following, %count
    br i1 %more, label %next, label %done

done:
    ret i64 0
}

; each result of the program
define internal i64 @finish(ptr %frame, ptr %words, ptr %operands, i64 %count) nounwind {
entry:
    call i1 @attach(ptr %frame)
    %list = call ptr @PyList_New(i64 %count)
    %no_memory = icmp eq ptr %list, null
    br i1 %no_memory, label %raised, label %next

next:
    %index = phi i64 [ 0, %entry ], [ %following, %put ]
    %is_full = icmp eq i64 %index, %count
    br i1 %is_full, label %done, label %put

put:
    %item = call ptr @pointer(ptr %words, ptr %operands, i64 %index)
    %owned = call ptr @Py_NewRef(ptr %item)
    call i32 @PyList_SetItem(ptr %list, i64 %index, ptr %owned)
    %following = add i64 %index, 1
    br label %next

done:
    %results_at = getelementptr %Frame, ptr %frame, i64 0, i32 7
    store ptr %list, ptr %results_at
    ret i64 0

raised:
    ret i64 $RAISED
}

; Look for a signal, after enough work in kernels.
define internal i64 @poll(ptr %frame, ptr %words, ptr %operands, i64 %count) nounwind {
entry:
    %spent_at = getelementptr %Frame, ptr %frame, i64 0, i32 3
    %spent = load i64, ptr %spent_at
    %is_due = icmp ugt i64 %spent, 1000000
    br i1 %is_due, label %look, label %done

look:
    store i64 0, ptr %spent_at
    %was_detached = call i1 @attach(ptr %frame)
    %answer = call i32 @PyErr_CheckSignals()
    call i1 @detach_if(ptr %frame, i1 %was_detached)
    %has_raised = icmp ne i32 %answer, 0
    %status = select i1 %has_raised, i64 $RAISED, i64 0
    ret i64 %status

done:
    ret i64 0
}

; In a profile, start or stop a clock: [its number], [-1 to start it, or 1]
define internal i64 @tick(ptr %frame, ptr %words, ptr %operands, i64 %count) nounwind {
entry:
    %times_at = getelementptr %Frame, ptr %frame, i64 0, i32 6
    %times = load ptr, ptr %times_at
    %program = call %Program @program_of(ptr %frame)
    %wait = extractvalue %Program %program, 10
    %is_on_host = icmp eq ptr %wait, null
    br i1 %is_on_host, label %read, label %wait_for_device

wait_for_device:
    %answer = call ptr @PyObject_CallNoArgs(ptr %wait)
    call void @Py_DecRef(ptr %answer)
    %has_raised = icmp eq ptr %answer, null
    br i1 %has_raised, label %raised, label %read

read:
    %now = call i64 @now_ns()
    %number = call i64 @immediate(ptr %operands, i64 0)
    %sign = call i64 @immediate(ptr %operands, i64 1)
    %runs_at = getelementptr [2 x i64], ptr %times, i64 %number, i64 0
    %total_at = getelementptr [2 x i64], ptr %times, i64 %number, i64 1
    %finished = call i64 @llvm.smax.i64(i64 %sign, i64 0)
    %signed = mul i64 %now, %sign
    call void @add(ptr %runs_at, i64 %finished)
    call void @add(ptr %total_at, i64 %signed)
    ret i64 0

raised:
    ret i64 $RAISED
}

define internal void @add(ptr %total_at, i64 %amount) alwaysinline nounwind {
    %before = load i64, ptr %total_at
    %after = add i64 %before, %amount
    store i64 %after, ptr %total_at
    ret void
}
