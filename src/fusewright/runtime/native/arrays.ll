; What routines do with ndarrays.
; `arrays.py` says what each function is for, and fills in the names that start with a dollar sign.
; Threads may run all of this at once, but each must be attached to the interpreter.

; The start of NumPy's PyArrayObject, after the object header.
%Array = type {
    ptr,  ; 0: data
    i32,  ; 1: rank
    ptr,  ; 2: shape
    ptr,  ; 3: strides
    ptr,  ; 4: base
    ptr,  ; 5: dtype
    i32   ; 6: flags
}
; The address of an array's lowest byte, and that of the byte after its highest.
%Bounds = type { i64, i64 }

@ndarray_type = external global i8

declare ptr @PyBool_FromLong(i64)
declare i64 @PyLong_AsSsize_t(ptr)
declare i32 @PyObject_RichCompareBool(ptr, ptr, i32)
declare void @Py_DecRef(ptr)
declare ptr @Py_NewRef(ptr)
declare i32 @memcmp(ptr, ptr, i64)

; A form is a bytes object: the rank, then the shape, then the strides.
define ptr @is_like(ptr %object, ptr %form_object, ptr %dtype) nounwind {
entry:
    %type_at = getelementptr i8, ptr %object, i64 $type_offset
    %type = load ptr, ptr %type_at
    %is_array = icmp eq ptr %type, @ndarray_type
    br i1 %is_array, label %compare_rank, label %no

compare_rank:
    %fields = getelementptr i8, ptr %object, i64 $data_offset
    %array = load %Array, ptr %fields
    %form = getelementptr i8, ptr %form_object, i64 $bytes_data
    %rank = load i64, ptr %form
    %short_rank = extractvalue %Array %array, 1
    %actual_rank = sext i32 %short_rank to i64
    %same_rank = icmp eq i64 %rank, %actual_rank
    br i1 %same_rank, label %compare_axes, label %no

compare_axes:
    %bytes = mul i64 %rank, 8
    %shape = getelementptr i64, ptr %form, i64 1
    %strides = getelementptr i64, ptr %shape, i64 %rank
    %actual_shape = extractvalue %Array %array, 2
    %actual_strides = extractvalue %Array %array, 3
    %shape_order = call i32 @memcmp(ptr %shape, ptr %actual_shape, i64 %bytes)
    %stride_order = call i32 @memcmp(ptr %strides, ptr %actual_strides, i64 %bytes)
    %difference = or i32 %shape_order, %stride_order
    %same_axes = icmp eq i32 %difference, 0
    br i1 %same_axes, label %compare_dtype, label %no

compare_dtype:
    %actual_dtype = extractvalue %Array %array, 5
    %answer = call i32 @PyObject_RichCompareBool(ptr %dtype, ptr %actual_dtype, i32 2)  ; Py_EQ
    switch i32 %answer, label %error [ i32 0, label %no  i32 1, label %yes ]

yes:
    %true = call ptr @PyBool_FromLong(i64 1)
    ret ptr %true

no:
    %false = call ptr @PyBool_FromLong(i64 0)
    ret ptr %false

error:
    ret ptr null
}

define ptr @is_array(ptr %object, ptr %rank_object, ptr %dtype) nounwind {
entry:
    %type_at = getelementptr i8, ptr %object, i64 $type_offset
    %type = load ptr, ptr %type_at
    %is_array = icmp eq ptr %type, @ndarray_type
    br i1 %is_array, label %compare_rank, label %done

compare_rank:
    %fields = getelementptr i8, ptr %object, i64 $data_offset
    %array = load %Array, ptr %fields
    %rank = call i64 @PyLong_AsSsize_t(ptr %rank_object)
    %short_rank = extractvalue %Array %array, 1
    %actual_rank = sext i32 %short_rank to i64
    %same_rank = icmp eq i64 %rank, %actual_rank
    br i1 %same_rank, label %compare_dtype, label %done

compare_dtype:
    %actual_dtype = extractvalue %Array %array, 5
    %same_dtype = call i32 @PyObject_RichCompareBool(ptr %dtype, ptr %actual_dtype, i32 2)  ; Py_EQ
    %has_failed = icmp slt i32 %same_dtype, 0
    br i1 %has_failed, label %error, label %done

done:
    %short_number = phi i32 [ 0, %entry ], [ 0, %compare_rank ], [ %same_dtype, %compare_dtype ]
    %number = zext i32 %short_number to i64
    %answer = call ptr @PyBool_FromLong(i64 %number)
    ret ptr %answer

error:
    ret ptr null
}

define ptr @are_apart(ptr %one, ptr %one_itemsize, ptr %other, ptr %operands) nounwind {
    %other_itemsize_at = getelementptr ptr, ptr %operands, i64 3
    %other_itemsize = load ptr, ptr %other_itemsize_at
    %first = call %Bounds @bounds(ptr %one, ptr %one_itemsize)
    %second = call %Bounds @bounds(ptr %other, ptr %other_itemsize)
    %first_start = extractvalue %Bounds %first, 0
    %first_end = extractvalue %Bounds %first, 1
    %second_start = extractvalue %Bounds %second, 0
    %second_end = extractvalue %Bounds %second, 1
    %is_before = icmp ule i64 %first_end, %second_start
    %is_after = icmp ule i64 %second_end, %first_start
    %either = or i1 %is_before, %is_after
    %number = zext i1 %either to i64
    %answer = call ptr @PyBool_FromLong(i64 %number)
    ret ptr %answer
}

define ptr @byte_bounds(ptr %array, ptr %itemsize) nounwind {
    %bounds_at = alloca %Bounds
    %bounds = call %Bounds @bounds(ptr %array, ptr %itemsize)
    store %Bounds %bounds, ptr %bounds_at
    %bytes = call ptr @PyBytes_FromStringAndSize(ptr %bounds_at, i64 16)
    ret ptr %bytes
}

; An empty axis counts as one of a single element.
define internal %Bounds @bounds(ptr %object, ptr %itemsize_object) nounwind {
entry:
    %fields = getelementptr i8, ptr %object, i64 $data_offset
    %array = load %Array, ptr %fields
    %data = extractvalue %Array %array, 0
    %rank = extractvalue %Array %array, 1
    %shape = extractvalue %Array %array, 2
    %strides = extractvalue %Array %array, 3
    %address = ptrtoint ptr %data to i64
    %itemsize = call i64 @PyLong_AsSsize_t(ptr %itemsize_object)
    %first_end = add i64 %address, %itemsize
    br label %next

next:
    %axis = phi i32 [ 0, %entry ], [ %following, %extend ]
    %start = phi i64 [ %address, %entry ], [ %lower, %extend ]
    %end = phi i64 [ %first_end, %entry ], [ %higher, %extend ]
    %is_over = icmp eq i32 %axis, %rank
    br i1 %is_over, label %done, label %extend

extend:
    %size_at = getelementptr i64, ptr %shape, i32 %axis
    %stride_at = getelementptr i64, ptr %strides, i32 %axis
    %size = load i64, ptr %size_at
    %stride = load i64, ptr %stride_at
    %steps = call i64 @llvm.usub.sat.i64(i64 %size, i64 1)
    %reach = mul i64 %steps, %stride
    %down = call i64 @llvm.smin.i64(i64 %reach, i64 0)
    %up = call i64 @llvm.smax.i64(i64 %reach, i64 0)
    %lower = add i64 %start, %down
    %higher = add i64 %end, %up
    %following = add i32 %axis, 1
    br label %next

done:
    %half = insertvalue %Bounds poison, i64 %start, 0
    %both = insertvalue %Bounds %half, i64 %end, 1
    ret %Bounds %both
}
