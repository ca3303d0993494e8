; What routines do with ndarrays, and the pool that large ones get their memory from.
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
; NumPy's PyDataMem_Handler: a name, a version, a context, malloc, calloc, realloc and free.
%Handler = type { [127 x i8], i8, ptr, ptr, ptr, ptr, ptr }

@handler = global %Handler {
    [127 x i8] c"$handler_name", i8 1, ptr null, ptr @take, ptr @take_zeroed, ptr @retake, ptr @give
}
@handler_capsule = global ptr null  ; Set from Python.

; The blocks that are kept, from the one that has waited longest. The word before a block is its
; capacity, and the word before that is the address that NumPy's own allocator gave.
@blocks = internal global [$max_blocks x ptr] zeroinitializer
@block_count = internal global i64 0
@kept_bytes = global i64 0
; Guards those three. Nobody waits for it: a thread that finds it taken goes to NumPy's allocator.
; A fork finds it free, since `os.fork` first has every other thread detach, and no holder does.
@locked = internal global i64 0

@ndarray_type = external global i8
@default_handler = external global %Handler
@limit = external global i64
declare ptr @PyArray_NewFromDescr(ptr, ptr, i32, ptr, ptr, ptr, i32, ptr)
declare ptr @PyDataMem_SetHandler(ptr)

declare ptr @PyBool_FromLong(i64)
declare void @PyErr_Fetch(ptr, ptr, ptr)
declare void @PyErr_Restore(ptr, ptr, ptr)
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

; A large array is made under our handler. It remembers that, and gives its memory back to it.
define ptr @new_array(ptr %dtype, i64 %rank, ptr %shape, ptr %strides, i64 %bytes) nounwind {
entry:
    %class_at = alloca ptr
    %error_at = alloca ptr
    %traceback_at = alloca ptr
    %is_large = icmp uge i64 %bytes, $min_pooled_bytes
    br i1 %is_large, label %switch, label %small

small:
    %plain = call ptr @make_array(ptr %dtype, i64 %rank, ptr %shape, ptr %strides)
    ret ptr %plain

switch:
    %capsule = load ptr, ptr @handler_capsule
    %previous = call ptr @PyDataMem_SetHandler(ptr %capsule)
    %has_failed = icmp eq ptr %previous, null
    br i1 %has_failed, label %error, label %make

make:
    %array = call ptr @make_array(ptr %dtype, i64 %rank, ptr %shape, ptr %strides)
    call void @PyErr_Fetch(ptr %class_at, ptr %error_at, ptr %traceback_at)
    %ours = call ptr @PyDataMem_SetHandler(ptr %previous)
    call void @Py_DecRef(ptr %ours)
    call void @Py_DecRef(ptr %previous)
    %class = load ptr, ptr %class_at
    %exception = load ptr, ptr %error_at
    %traceback = load ptr, ptr %traceback_at
    call void @PyErr_Restore(ptr %class, ptr %exception, ptr %traceback)
    ret ptr %array

error:
    ret ptr null
}

define internal ptr @make_array(ptr %dtype, i64 %rank, ptr %shape, ptr %strides) nounwind {
    %short_rank = trunc i64 %rank to i32
    %owned_dtype = call ptr @Py_NewRef(ptr %dtype)
    %array = call ptr @PyArray_NewFromDescr(
        ptr @ndarray_type, ptr %owned_dtype, i32 %short_rank, ptr %shape, ptr %strides,
        ptr null, i32 0, ptr null)
    ret ptr %array
}

; The block that was given back last among those that are at most an eighth too large, as it may
; still be in the cache. Otherwise a new one, or null.
define ptr @take(ptr %context, i64 %bytes) nounwind {
entry:
    %has_lock = call i1 @try_lock()
    br i1 %has_lock, label %search, label %allocate

search:
    %count = load i64, ptr @block_count
    %slack = lshr i64 %bytes, 3
    br label %next

next:
    %after = phi i64 [ %count, %search ], [ %index, %try ]
    %index = sub i64 %after, 1
    %none_left = icmp eq i64 %after, 0
    br i1 %none_left, label %give_up, label %try

try:
    %block_at = getelementptr ptr, ptr @blocks, i64 %index
    %block = load ptr, ptr %block_at
    %capacity = call i64 @capacity(ptr %block)
    %excess = sub i64 %capacity, %bytes
    %fits = icmp ule i64 %excess, %slack
    br i1 %fits, label %reuse, label %next

reuse:
    %kept = call ptr @remove(i64 %index)
    call void @unlock()
    ret ptr %kept

give_up:
    call void @unlock()
    br label %allocate

allocate:
    ; It is rounded up by less than an eighth, so that a size which keeps growing seldom needs more.
    %spare = lshr i64 %bytes, 4
    %zeros = call i64 @llvm.ctlz.i64(i64 %spare, i1 false)
    %bits = sub i64 64, %zeros
    %step = shl i64 1, %bits
    %mask = sub i64 0, %step
    %negated = sub i64 0, %bytes
    %floor = and i64 %negated, %mask
    %rounded = sub i64 0, %floor
    %fresh = call ptr @allocate(i64 %rounded)
    %has_failed = icmp eq ptr %fresh, null
    br i1 %has_failed, label %retry, label %done

retry:
    call i1 @try_shrink(i64 0)
    %second = call ptr @allocate(i64 %bytes)
    ret ptr %second

done:
    ret ptr %fresh
}

define void @give(ptr %context, ptr %block, i64 %bytes) nounwind {
entry:
    %is_null = icmp eq ptr %block, null
    br i1 %is_null, label %done, label %lock

lock:
    %has_lock = call i1 @try_lock()
    br i1 %has_lock, label %measure, label %release

measure:
    %capacity = call i64 @capacity(ptr %block)
    %limit = load i64, ptr @limit
    %room = sub i64 %limit, %capacity
    %fits = icmp sge i64 %room, 0
    br i1 %fits, label %keep, label %refuse

keep:
    call void @shrink(i64 %room, i64 sub (i64 $max_blocks, i64 1))
    %count = call i64 @add(ptr @block_count, i64 1)
    call i64 @add(ptr @kept_bytes, i64 %capacity)
    %block_at = getelementptr ptr, ptr @blocks, i64 %count
    store ptr %block, ptr %block_at
    call void @unlock()
    br label %done

refuse:
    call void @unlock()
    br label %release

release:
    call void @release(ptr %block)
    br label %done

done:
    ret void
}

; False, with nothing done, if another thread has the lock.
define zeroext i1 @try_shrink(i64 %bytes) nounwind {
entry:
    %has_lock = call i1 @try_lock()
    br i1 %has_lock, label %shrink, label %done

shrink:
    call void @shrink(i64 %bytes, i64 $max_blocks)
    call void @unlock()
    br label %done

done:
    ret i1 %has_lock
}

define internal i1 @try_lock() alwaysinline nounwind {
    %was_locked = atomicrmw xchg ptr @locked, i64 1 acquire
    %is_ours = icmp eq i64 %was_locked, 0
    ret i1 %is_ours
}

define internal void @unlock() alwaysinline nounwind {
    store atomic i64 0, ptr @locked release, align 8
    ret void
}

; Add to a count, and return what it was.
define internal i64 @add(ptr %count_at, i64 %amount) alwaysinline nounwind {
    %before = load i64, ptr %count_at
    %after = add i64 %before, %amount
    store i64 %after, ptr %count_at
    ret i64 %before
}

; Release the oldest blocks, until no more than these bytes and blocks are kept.
define internal void @shrink(i64 %bytes, i64 %blocks) nounwind {
entry:
    br label %next

next:
    %kept_bytes = load i64, ptr @kept_bytes
    %count = load i64, ptr @block_count
    %too_large = icmp sgt i64 %kept_bytes, %bytes
    %too_many = icmp sgt i64 %count, %blocks
    %too_much = or i1 %too_large, %too_many
    br i1 %too_much, label %release, label %done

release:
    %oldest = call ptr @remove(i64 0)
    call void @release(ptr %oldest)
    br label %next

done:
    ret void
}

; For `ndarray.resize`.
define internal ptr @retake(ptr %context, ptr %block, i64 %bytes) nounwind {
entry:
    %fresh = call ptr @take(ptr null, i64 %bytes)
    %has_failed = icmp eq ptr %fresh, null
    %is_first = icmp eq ptr %block, null
    %is_over = or i1 %has_failed, %is_first
    br i1 %is_over, label %done, label %move

move:
    %capacity = call i64 @capacity(ptr %block)
    %common = call i64 @llvm.umin.i64(i64 %capacity, i64 %bytes)
    call void @llvm.memcpy.p0.p0.i64(ptr %fresh, ptr %block, i64 %common, i1 false)
    call void @give(ptr null, ptr %block, i64 %capacity)
    br label %done

done:
    ret ptr %fresh
}

define internal ptr @take_zeroed(ptr %context, i64 %count, i64 %size) nounwind {
entry:
    %bytes = mul i64 %count, %size
    %block = call ptr @take(ptr null, i64 %bytes)
    %has_failed = icmp eq ptr %block, null
    br i1 %has_failed, label %done, label %clear

clear:
    call void @llvm.memset.p0.i64(ptr %block, i8 0, i64 %bytes, i1 false)
    br label %done

done:
    ret ptr %block
}

define internal ptr @remove(i64 %index) nounwind {
    %block_at = getelementptr ptr, ptr @blocks, i64 %index
    %block = load ptr, ptr %block_at
    %capacity = call i64 @capacity(ptr %block)
    %loss = sub i64 0, %capacity
    call i64 @add(ptr @kept_bytes, i64 %loss)
    %count = call i64 @add(ptr @block_count, i64 -1)
    %rest = getelementptr ptr, ptr %block_at, i64 1
    %from_here = sub i64 %count, %index
    %later = sub i64 %from_here, 1
    %later_bytes = mul i64 %later, 8
    call void @llvm.memmove.p0.p0.i64(ptr %block_at, ptr %rest, i64 %later_bytes, i1 false)
    ret ptr %block
}

; NumPy's allocator asks for huge pages where that pays. Its large arrays start just after a page
; boundary, and a load waits for any recent store to the same offset in another page. So a block
; starts in the middle of a page.
define internal ptr @allocate(i64 %bytes) nounwind {
entry:
    %default = load %Handler, ptr @default_handler
    %context = extractvalue %Handler %default, 2
    %malloc = extractvalue %Handler %default, 3
    %padded = add i64 %bytes, 4112
    %memory = call ptr %malloc(ptr %context, i64 %padded)
    %has_failed = icmp eq ptr %memory, null
    br i1 %has_failed, label %error, label %place

place:
    %inside = getelementptr i8, ptr %memory, i64 2063
    %page = call ptr @llvm.ptrmask.p0.i64(ptr %inside, i64 -4096)
    %block = getelementptr i8, ptr %page, i64 2048
    %capacity_at = getelementptr i64, ptr %block, i64 -1
    %memory_at = getelementptr i64, ptr %block, i64 -2
    store i64 %bytes, ptr %capacity_at
    store ptr %memory, ptr %memory_at
    ret ptr %block

error:
    ret ptr null
}

define internal void @release(ptr %block) nounwind {
    %default = load %Handler, ptr @default_handler
    %context = extractvalue %Handler %default, 2
    %free = extractvalue %Handler %default, 6
    %capacity = call i64 @capacity(ptr %block)
    %padded = add i64 %capacity, 4112
    %memory_at = getelementptr i64, ptr %block, i64 -2
    %memory = load ptr, ptr %memory_at
    call void %free(ptr %context, ptr %memory, i64 %padded)
    ret void
}

define internal i64 @capacity(ptr %block) nounwind {
    %capacity_at = getelementptr i64, ptr %block, i64 -1
    %capacity = load i64, ptr %capacity_at
    ret i64 %capacity
}
