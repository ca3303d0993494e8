; The interpreter of calculations. `calculator.py` writes them, and says what each opcode does. This is one
; module with `arrays.ll`. A call writes only to its own memory, so threads may share a calculation.

; The code is a bytes object: this, and then the instructions.
%Calculation = type {
    i64,  ; 0: instructions
    i64   ; 1: the length of the numbers, or 0 if they are all constants
}
%Step = type { i64, i64, i64 }  ; The opcode, a and b.

@none = external global i8
declare ptr @PyBytes_FromStringAndSize(ptr, i64)
declare ptr @PyErr_NoMemory()
declare ptr @PyErr_Occurred()
declare double @PyFloat_AsDouble(ptr)
declare i64 @PyLong_AsLongLongAndOverflow(ptr, ptr)
declare void @PyMem_Free(ptr)
declare ptr @PyMem_Malloc(i64)

define ptr @evaluate(ptr %code_object, ptr %constants, ptr %third, ptr %objects) nounwind {
entry:
    %few = alloca [256 x i64]  ; Less than a page, past which Windows wants the stack probed.
    %code = getelementptr i8, ptr %code_object, i64 $bytes_data
    %header = load %Calculation, ptr %code
    %count = extractvalue %Calculation %header, 0
    %length = extractvalue %Calculation %header, 1
    %is_constant = icmp eq i64 %length, 0
    br i1 %is_constant, label %share, label %copy

share:
    %shared = call ptr @Py_NewRef(ptr %constants)
    br label %place

copy:
    %template = getelementptr i8, ptr %constants, i64 $bytes_data
    %copied = call ptr @PyBytes_FromStringAndSize(ptr %template, i64 %length)
    %not_copied = icmp eq ptr %copied, null
    br i1 %not_copied, label %error, label %place

place:
    %numbers = phi ptr [ %shared, %share ], [ %copied, %copy ]
    %words = getelementptr i8, ptr %numbers, i64 $bytes_data
    %is_short = icmp ule i64 %count, 256
    br i1 %is_short, label %run, label %allocate

allocate:
    %bytes = mul i64 %count, 8
    %many = call ptr @PyMem_Malloc(i64 %bytes)
    %no_memory = icmp eq ptr %many, null
    br i1 %no_memory, label %memory_error, label %run

run:
    %results = phi ptr [ %few, %place ], [ %many, %allocate ]
    %steps = getelementptr %Calculation, ptr %code, i64 1
    %holds = call i1 @interpret(ptr %steps, i64 %count, ptr %objects, ptr %results, ptr %words)
    br i1 %is_short, label %decide, label %release

release:
    call void @PyMem_Free(ptr %results)
    br label %decide

decide:
    br i1 %holds, label %done, label %refuse

done:
    ret ptr %numbers

memory_error:
    call ptr @PyErr_NoMemory()
    br label %refuse

refuse:
    call void @Py_DecRef(ptr %numbers)
    %exception = call ptr @PyErr_Occurred()
    %is_miss = icmp eq ptr %exception, null
    br i1 %is_miss, label %miss, label %error

miss:
    %none = call ptr @Py_NewRef(ptr @none)
    ret ptr %none

error:
    ret ptr null
}

define internal i1 @interpret(
    ptr %steps, i64 %count, ptr %objects, ptr %results, ptr %words) alwaysinline nounwind {
entry:
    %overflow_at = alloca i32
    br label %next

next:
    %at = phi i64 [ 0, %entry ], [ %following, %keep ], [ %following, %check ],
        [ %following, %store ], [ %following, %copy ]
    %is_over = icmp eq i64 %at, %count
    br i1 %is_over, label %yes, label %decode

decode:
    %following = add i64 %at, 1
    %step_at = getelementptr %Step, ptr %steps, i64 %at
    %step = load %Step, ptr %step_at
    %opcode = extractvalue %Step %step, 0
    %a = extractvalue %Step %step, 1
    %b = extractvalue %Step %step, 2
    %object_at = getelementptr ptr, ptr %objects, i64 %a
    %left_at = getelementptr i64, ptr %results, i64 %a
    %right_at = getelementptr i64, ptr %results, i64 %b
    switch i64 %opcode, label %no [
        i64 $EXTENT, label %extent
        i64 $STRIDE, label %stride
        i64 $IS_CONTIGUOUS, label %is_contiguous
        i64 $INTEGER, label %integer
        i64 $FLOAT, label %float
        i64 $ADD, label %add
        i64 $SUBTRACT, label %subtract
        i64 $MULTIPLY, label %multiply
        i64 $DIVIDE, label %divide
        i64 $LEAST, label %least
        i64 $GREATEST, label %greatest
        i64 $REQUIRE_EQUAL, label %require_equal
        i64 $REQUIRE_VALUE, label %require_value
        i64 $REQUIRE_ABOVE, label %require_above
        i64 $REQUIRE_AT_MOST, label %require_at_most
        i64 $TO_DOUBLE, label %to_double
        i64 $TO_SINGLE, label %to_single
        i64 $STORE, label %store
        i64 $CONSTANT, label %keep
        i64 $COPY, label %copy
    ]

extent:
    %shaped = call %Array @array_at(ptr %object_at)
    %shape = extractvalue %Array %shaped, 2
    %size_at = getelementptr i64, ptr %shape, i64 %b
    %size = load i64, ptr %size_at
    br label %keep

stride:
    %strided = call %Array @array_at(ptr %object_at)
    %strides = extractvalue %Array %strided, 3
    %distance_at = getelementptr i64, ptr %strides, i64 %b
    %distance = load i64, ptr %distance_at
    br label %keep

is_contiguous:
    %flagged = call %Array @array_at(ptr %object_at)
    %flags = extractvalue %Array %flagged, 6
    %short_flag = and i32 %flags, 1  ; NPY_ARRAY_C_CONTIGUOUS
    %flag = zext i32 %short_flag to i64
    br label %keep

integer:
    %integer_object = load ptr, ptr %object_at
    %whole = call i64 @PyLong_AsLongLongAndOverflow(ptr %integer_object, ptr %overflow_at)
    %overflow = load i32, ptr %overflow_at
    %fits = icmp eq i32 %overflow, 0
    br i1 %fits, label %converted, label %no

float:
    %float_object = load ptr, ptr %object_at
    %real = call double @PyFloat_AsDouble(ptr %float_object)
    %real_bits = bitcast double %real to i64
    br label %converted

converted:
    %conversion = phi i64 [ %whole, %integer ], [ %real_bits, %float ]
    %exception = call ptr @PyErr_Occurred()
    %is_converted = icmp eq ptr %exception, null
    br i1 %is_converted, label %keep, label %no

add:
    %augend = load i64, ptr %left_at
    %addend = load i64, ptr %right_at
    %sum = call { i64, i1 } @llvm.sadd.with.overflow.i64(i64 %augend, i64 %addend)
    br label %computed

subtract:
    %minuend = load i64, ptr %left_at
    %subtrahend = load i64, ptr %right_at
    %difference = call { i64, i1 } @llvm.ssub.with.overflow.i64(i64 %minuend, i64 %subtrahend)
    br label %computed

multiply:
    %multiplicand = load i64, ptr %left_at
    %multiplier = load i64, ptr %right_at
    %product = call { i64, i1 } @llvm.smul.with.overflow.i64(i64 %multiplicand, i64 %multiplier)
    br label %computed

computed:
    %outcome = phi { i64, i1 } [ %sum, %add ], [ %difference, %subtract ], [ %product, %multiply ]
    %exact = extractvalue { i64, i1 } %outcome, 0
    %has_overflowed = extractvalue { i64, i1 } %outcome, 1
    br i1 %has_overflowed, label %no, label %keep

divide:  ; It rounds down, and a divisor counts as at least 1.
    %dividend = load i64, ptr %left_at
    %given_divisor = load i64, ptr %right_at
    %divisor = call i64 @llvm.smax.i64(i64 %given_divisor, i64 1)
    %truncated = sdiv i64 %dividend, %divisor
    %remainder = srem i64 %dividend, %divisor
    %borrow = ashr i64 %remainder, 63
    %quotient = add i64 %truncated, %borrow
    br label %keep

least:
    %one_high = load i64, ptr %left_at
    %other_high = load i64, ptr %right_at
    %minimum = call i64 @llvm.smin.i64(i64 %one_high, i64 %other_high)
    br label %keep

greatest:
    %one_low = load i64, ptr %left_at
    %other_low = load i64, ptr %right_at
    %maximum = call i64 @llvm.smax.i64(i64 %one_low, i64 %other_low)
    br label %keep

to_double:
    %count_value = load i64, ptr %left_at
    %double = sitofp i64 %count_value to double
    %double_bits = bitcast double %double to i64
    br label %keep

to_single:
    %wide = load double, ptr %left_at
    %single = fptrunc double %wide to float
    %short_bits = bitcast float %single to i32
    %single_bits = zext i32 %short_bits to i64
    br label %keep

keep:
    %result = phi i64 [ %b, %decode ], [ %size, %extent ], [ %distance, %stride ],
        [ %flag, %is_contiguous ], [ %conversion, %converted ], [ %exact, %computed ],
        [ %quotient, %divide ], [ %minimum, %least ], [ %maximum, %greatest ],
        [ %double_bits, %to_double ], [ %single_bits, %to_single ]
    %result_at = getelementptr i64, ptr %results, i64 %at
    store i64 %result, ptr %result_at
    br label %next

require_equal:
    %one = load i64, ptr %left_at
    %other = load i64, ptr %right_at
    %are_equal = icmp eq i64 %one, %other
    br label %check

require_value:
    %actual = load i64, ptr %left_at
    %has_value = icmp eq i64 %actual, %b
    br label %check

require_above:
    %large = load i64, ptr %left_at
    %is_above = icmp sgt i64 %large, %b
    br label %check

require_at_most:
    %small = load i64, ptr %left_at
    %is_at_most = icmp sle i64 %small, %b
    br label %check

check:
    %passes = phi i1 [ %are_equal, %require_equal ], [ %has_value, %require_value ],
        [ %is_above, %require_above ], [ %is_at_most, %require_at_most ]
    br i1 %passes, label %next, label %no

store:
    %word = load i64, ptr %left_at
    %word_at = getelementptr i64, ptr %words, i64 %b
    store i64 %word, ptr %word_at
    br label %next

copy:
    %holder = call %Array @array_at(ptr %object_at)
    %element = extractvalue %Array %holder, 0
    %position = lshr i64 %b, 8
    %itemsize = and i64 %b, 255
    %destination = getelementptr i64, ptr %words, i64 %position
    call void @llvm.memcpy.p0.p0.i64(ptr %destination, ptr %element, i64 %itemsize, i1 false)
    br label %next

yes:
    ret i1 true

no:
    ret i1 false
}

define internal %Array @array_at(ptr %object_at) alwaysinline nounwind {
    %object = load ptr, ptr %object_at
    %fields = getelementptr i8, ptr %object, i64 $data_offset
    %array = load %Array, ptr %fields
    ret %Array %array
}
