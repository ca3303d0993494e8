; What a native loop does with Python's objects. A function that is given a boxed value takes over
; the reference, and fails if that is null. One that fails returns 0, with the error in the frame.

@none = external global i8
@true = external global i8
@false = external global i8
@kept = external global i8
@sixty_four = external global i8
@int_type = external global i8
@float_type = external global i8
@ndarray_type = external global i8
@dtypes = external global [0 x ptr]  ; By the tags of NumPy's kinds of number.

declare ptr @PyArray_NewFromDescr(ptr, ptr, i32, ptr, ptr, ptr, i32, ptr)
declare ptr @PyArray_Scalar(ptr, ptr, ptr)
declare i32 @PyArray_SetBaseObject(ptr, ptr)
declare i32 @PyCell_Set(ptr, ptr)
declare ptr @PyComplex_FromDoubles(double, double)
declare ptr @PyDict_GetItemWithError(ptr, ptr)
declare i32 @PyDict_SetItem(ptr, ptr, ptr)
declare ptr @PyFloat_FromDouble(double)
declare i64 @PyLong_AsLongLongAndOverflow(ptr, ptr)
declare i64 @PyLong_AsUnsignedLongLongMask(ptr)
declare ptr @PyLong_FromLongLong(i64)
declare ptr @PyLong_FromUnsignedLongLong(i64)
declare ptr @PyNumber_Add(ptr, ptr)
declare ptr @PyNumber_Lshift(ptr, ptr)
declare ptr @PyNumber_Rshift(ptr, ptr)
declare i32 @PyObject_SetAttr(ptr, ptr, ptr)
declare ptr @PyObject_Vectorcall(ptr, ptr, i64, ptr)
declare ptr @PyTuple_New(i64)
declare ptr @PyUnicode_FromOrdinal(i32)
declare i32 @PyUnicode_ReadChar(ptr, i64)
declare i32 @memcmp(ptr, ptr, i64)

; Boxing.

define ptr @box_object(ptr %frame, ptr %object) nounwind {
    call i1 @attach(ptr %frame)
    call void @Py_IncRef(ptr %object)
    ret ptr %object
}

; The two words are its bytes. An int has 128 bits.
define ptr @box_number(ptr %frame, i64 %tag, i64 %first, i64 %second) nounwind {
entry:
    %words = alloca [2 x i64], align 16
    call i1 @attach(ptr %frame)
    %real = bitcast i64 %first to double
    switch i64 %tag, label %scalar [
        i64 0, label %bool  i64 1, label %int  i64 2, label %float
        i64 3, label %complex  i64 4, label %character
    ]

bool:
    %is_true = icmp ne i64 %first, 0
    %truth = select i1 %is_true, ptr @true, ptr @false
    call void @Py_IncRef(ptr %truth)
    ret ptr %truth

int:
    %sign = ashr i64 %first, 63
    %is_narrow = icmp eq i64 %sign, %second
    br i1 %is_narrow, label %narrow, label %wide

narrow:
    %whole = call ptr @PyLong_FromLongLong(i64 %first)
    br label %done

wide:
    %large = call ptr @join_words(i64 %first, i64 %second)
    br label %done

float:
    %double = call ptr @PyFloat_FromDouble(double %real)
    br label %done

complex:
    %imaginary = bitcast i64 %second to double
    %pair = call ptr @PyComplex_FromDoubles(double %real, double %imaginary)
    br label %done

character:
    %code = trunc i64 %first to i32
    %text = call ptr @PyUnicode_FromOrdinal(i32 %code)
    br label %done

scalar:
    store i64 %first, ptr %words
    %second_at = getelementptr i64, ptr %words, i64 1
    store i64 %second, ptr %second_at
    %dtype_at = getelementptr ptr, ptr @dtypes, i64 %tag
    %dtype = load ptr, ptr %dtype_at
    %numpys = call ptr @PyArray_Scalar(ptr %words, ptr %dtype, ptr null)
    br label %done

done:
    %result = phi ptr [ %whole, %narrow ], [ %large, %wide ], [ %double, %float ],
        [ %pair, %complex ], [ %text, %character ], [ %numpys, %scalar ]
    call ptr @noted(ptr %frame, ptr %result)
    ret ptr %result
}

; Given null, an op of CPython's fails too.
define internal ptr @join_words(i64 %low, i64 %high) nounwind {
entry:
    %upper = call ptr @PyLong_FromLongLong(i64 %high)
    %lower = call ptr @PyLong_FromUnsignedLongLong(i64 %low)
    %lacks_upper = icmp eq ptr %upper, null
    %lacks_lower = icmp eq ptr %lower, null
    %lacks_one = or i1 %lacks_upper, %lacks_lower
    br i1 %lacks_one, label %done, label %shift

shift:
    %shifted = call ptr @PyNumber_Lshift(ptr %upper, ptr @sixty_four)
    %has_failed = icmp eq ptr %shifted, null
    br i1 %has_failed, label %done, label %add

add:
    %sum = call ptr @PyNumber_Add(ptr %shifted, ptr %lower)
    call void @Py_DecRef(ptr %shifted)
    br label %done

done:
    %result = phi ptr [ null, %entry ], [ null, %shift ], [ %sum, %add ]
    call void @Py_DecRef(ptr %upper)
    call void @Py_DecRef(ptr %lower)
    ret ptr %result
}

; The form is a shape and its strides. A view that `%is_whole` is its owner, if that has the shape.
define ptr @box_array(
    ptr %frame, ptr %owner, i64 %is_whole, ptr %dtype, ptr %data, i64 %rank, ptr %form
) nounwind {
entry:
    call i1 @attach(ptr %frame)
    call void @escape(ptr %frame, ptr %owner)
    call void @Py_IncRef(ptr %owner)
    %head = getelementptr i8, ptr %owner, i64 $data_offset
    %rank_at = getelementptr ptr, ptr %head, i64 1
    %own_rank = load i32, ptr %rank_at
    %short_rank = trunc i64 %rank to i32
    %has_rank = icmp eq i32 %own_rank, %short_rank
    %may_be_owner = icmp ne i64 %is_whole, 0
    %is_candidate = and i1 %has_rank, %may_be_owner
    br i1 %is_candidate, label %compare, label %view

compare:
    %shape_at = getelementptr ptr, ptr %head, i64 2
    %shape = load ptr, ptr %shape_at
    %bytes = mul i64 %rank, 8
    %order = call i32 @memcmp(ptr %shape, ptr %form, i64 %bytes)
    %is_owner = icmp eq i32 %order, 0
    br i1 %is_owner, label %itself, label %view

itself:
    ret ptr %owner

view:
    %flags_at = getelementptr ptr, ptr %head, i64 6
    %flags = load i32, ptr %flags_at
    %writeable = and i32 %flags, 1024
    %strides = getelementptr i64, ptr %form, i64 %rank
    call void @Py_IncRef(ptr %dtype)
    %array = call ptr @PyArray_NewFromDescr(
        ptr @ndarray_type, ptr %dtype, i32 %short_rank, ptr %form, ptr %strides, ptr %data,
        i32 %writeable, ptr null)
    %has_failed = icmp eq ptr %array, null
    br i1 %has_failed, label %failed, label %own

own:
    call i32 @PyArray_SetBaseObject(ptr %array, ptr %owner)
    ret ptr %array

failed:
    call void @Py_DecRef(ptr %owner)
    call ptr @noted(ptr %frame, ptr null)
    ret ptr null
}

; An item that is null becomes None.
define ptr @box_tuple(ptr %frame, ptr %items, i64 %count) nounwind {
entry:
    call i1 @attach(ptr %frame)
    %tuple = call ptr @PyTuple_New(i64 %count)
    %has_failed = icmp eq ptr %tuple, null
    %slots = getelementptr i8, ptr %tuple, i64 $tuple_items
    br i1 %has_failed, label %done, label %next

next:
    %index = phi i64 [ 0, %entry ], [ %following, %fill ]
    %is_full = icmp eq i64 %index, %count
    br i1 %is_full, label %done, label %fill

fill:
    %item_at = getelementptr ptr, ptr %items, i64 %index
    %item = load ptr, ptr %item_at
    %is_absent = icmp eq ptr %item, null
    %filler = select i1 %is_absent, ptr @none, ptr null
    call void @Py_IncRef(ptr %filler)
    %stored = select i1 %is_absent, ptr @none, ptr %item
    %slot = getelementptr ptr, ptr %slots, i64 %index
    store ptr %stored, ptr %slot
    %following = add i64 %index, 1
    br label %next

done:
    call ptr @noted(ptr %frame, ptr %tuple)
    ret ptr %tuple
}

; The cell keeps what it has if it is given `@kept`.
define i64 @set_cell(ptr %cell, ptr %boxed) nounwind {
entry:
    %is_kept = icmp eq ptr %boxed, @kept
    %is_absent = icmp eq ptr %boxed, null
    %stays = or i1 %is_kept, %is_absent
    br i1 %stays, label %done, label %set

set:
    call i32 @PyCell_Set(ptr %cell, ptr %boxed)
    br label %done

done:
    call void @Py_DecRef(ptr %boxed)
    ret i64 0
}

; Unboxing. The least integer stands for any that does not fit.

define i64 @int_value(ptr %int) nounwind {
    %overflow_at = alloca i32
    %value = call i64 @PyLong_AsLongLongAndOverflow(ptr %int, ptr %overflow_at)
    %overflow = load i32, ptr %overflow_at
    %fits = icmp eq i32 %overflow, 0
    %result = select i1 %fits, i64 %value, i64 -9223372036854775808
    ret i64 %result
}

define i64 @low_word(ptr %int) nounwind {
    %word = call i64 @PyLong_AsUnsignedLongLongMask(ptr %int)
    ret i64 %word
}

define i64 @high_word(ptr %int) nounwind {
entry:
    %shifted = call ptr @PyNumber_Rshift(ptr %int, ptr @sixty_four)
    %has_failed = icmp eq ptr %shifted, null
    br i1 %has_failed, label %failed, label %read

read:
    %word = call i64 @int_value(ptr %shifted)
    call void @Py_DecRef(ptr %shifted)
    ret i64 %word

failed:
    call void @PyErr_Clear()
    ret i64 -9223372036854775808
}

define i64 @character_at(ptr %text, i64 %index) nounwind {
    %code = call i32 @PyUnicode_ReadChar(ptr %text, i64 %index)
    %word = zext i32 %code to i64
    ret i64 %word
}

; Containers.

; Gives up a reference. Something other than a number may still be in a variable.
define i64 @drop(ptr %frame, ptr %object) nounwind {
entry:
    %type = call ptr @type_of(ptr %object)
    %is_int = icmp eq ptr %type, @int_type
    %is_float = icmp eq ptr %type, @float_type
    %is_number = or i1 %is_int, %is_float
    br i1 %is_number, label %release, label %keep

release:
    call void @Py_DecRef(ptr %object)
    ret i64 0

keep:
    call ptr @hold(ptr %frame, ptr %object)
    ret i64 0
}

; The same, of something that no variable refers into.
define i64 @release(ptr %frame, ptr %object) nounwind {
    call void @Py_DecRef(ptr %object)
    ret i64 0
}

define i64 @append(ptr %frame, ptr %list, ptr %boxed) nounwind {
    %status = call i32 @PyList_Append(ptr %list, ptr %boxed)
    call void @Py_DecRef(ptr %boxed)
    %result = call i64 @succeeded(ptr %frame, i32 %status)
    ret i64 %result
}

; The item, which is borrowed, or 0.
define ptr @find_item(ptr %frame, ptr %dict, ptr %key) nounwind {
    %item = call ptr @PyDict_GetItemWithError(ptr %dict, ptr %key)
    call ptr @noted(ptr %frame, ptr %item)
    call void @Py_DecRef(ptr %key)
    ret ptr %item
}

define i64 @set_item(ptr %frame, ptr %dict, ptr %key, ptr %boxed) nounwind {
entry:
    call void @Py_IncRef(ptr %key)
    %old = call ptr @find_item(ptr %frame, ptr %dict, ptr %key)
    %is_new = icmp eq ptr %old, null
    br i1 %is_new, label %set, label %save

save:
    call void @Py_IncRef(ptr %old)
    call i64 @drop(ptr %frame, ptr %old)
    br label %set

set:
    %status = call i32 @PyDict_SetItem(ptr %dict, ptr %key, ptr %boxed)
    call void @Py_DecRef(ptr %key)
    call void @Py_DecRef(ptr %boxed)
    %result = call i64 @succeeded(ptr %frame, i32 %status)
    ret i64 %result
}

; An attribute, or 0. It is borrowed from its owner, or held if it was made for this look.
define ptr @get_attribute(ptr %frame, ptr %owner, ptr %name) nounwind {
entry:
    %value = call ptr @PyObject_GetAttr(ptr %owner, ptr %name)
    %is_absent = icmp eq ptr %value, null
    br i1 %is_absent, label %absent, label %count

absent:
    call void @PyErr_Clear()
    ret ptr null

count:
    %references = load i64, ptr %value
    %is_new = icmp eq i64 %references, 1
    br i1 %is_new, label %keep, label %borrow

keep:
    %held = call ptr @hold(ptr %frame, ptr %value)
    ret ptr %held

borrow:
    call void @Py_DecRef(ptr %value)
    ret ptr %value
}

define i64 @set_attribute(ptr %frame, ptr %owner, ptr %name, ptr %boxed) nounwind {
entry:
    %old = call ptr @PyObject_GetAttr(ptr %owner, ptr %name)
    %is_new = icmp eq ptr %old, null
    br i1 %is_new, label %forget, label %save

forget:
    call void @PyErr_Clear()
    br label %set

save:
    call i64 @drop(ptr %frame, ptr %old)
    br label %set

set:
    %status = call i32 @PyObject_SetAttr(ptr %owner, ptr %name, ptr %boxed)
    call void @Py_DecRef(ptr %boxed)
    %result = call i64 @succeeded(ptr %frame, i32 %status)
    ret i64 %result
}

define internal i64 @succeeded(ptr %frame, i32 %status) alwaysinline nounwind {
    %is_done = icmp eq i32 %status, 0
    %token = select i1 %is_done, ptr @none, ptr null
    call ptr @noted(ptr %frame, ptr %token)
    %result = zext i1 %is_done to i64
    ret i64 %result
}

; Calls a function that runs no code of the user's. The result is held. The last of the `%count`
; arguments go with the `%keywords`. After an error, as from boxing one of them, it does not call.
define ptr @call_object(
    ptr %frame, ptr %function, ptr %arguments, i64 %count, i64 %positional, ptr %keywords
) nounwind {
entry:
    %class_at = getelementptr %Frame, ptr %frame, i64 0, i32 3, i64 0
    %class = load ptr, ptr %class_at
    %is_sound = icmp eq ptr %class, null
    br i1 %is_sound, label %call, label %called

call:
    %result = call ptr @PyObject_Vectorcall(ptr %function, ptr %arguments, i64 %positional, ptr %keywords)
    %kept = call ptr @hold(ptr %frame, ptr %result)
    br label %called

called:
    %held = phi ptr [ null, %entry ], [ %kept, %call ]
    br label %next

next:
    %index = phi i64 [ 0, %called ], [ %following, %release ]
    %is_done = icmp eq i64 %index, %count
    br i1 %is_done, label %done, label %release

release:
    %argument_at = getelementptr ptr, ptr %arguments, i64 %index
    %argument = load ptr, ptr %argument_at
    call void @Py_DecRef(ptr %argument)
    %following = add i64 %index, 1
    br label %next

done:
    ret ptr %held
}

; The same, for a function with no effect. An error of its own is dropped, as Python will meet it too.
define ptr @ask_object(ptr %frame, ptr %function, ptr %arguments, i64 %count) nounwind {
entry:
    %class_at = getelementptr %Frame, ptr %frame, i64 0, i32 3, i64 0
    %earlier = load ptr, ptr %class_at
    %result = call ptr @call_object(ptr %frame, ptr %function, ptr %arguments, i64 %count, i64 %count, ptr null)
    %was_sound = icmp eq ptr %earlier, null
    %has_failed = icmp eq ptr %result, null
    %is_its_own = and i1 %was_sound, %has_failed
    br i1 %is_its_own, label %forget, label %done

forget:
    %error = call ptr @take_error(ptr %frame)
    call void @Py_DecRef(ptr %error)
    br label %done

done:
    ret ptr %result
}

; Random numbers, by a function of NumPy's.

; Each double is given as its bits. The function may take fewer parameters.
define i64 @draw_double(ptr %function, ptr %state, i64 %first_bits, i64 %second_bits) nounwind {
    %first = bitcast i64 %first_bits to double
    %second = bitcast i64 %second_bits to double
    %number = call double %function(ptr %state, double %first, double %second)
    %bits = bitcast double %number to i64
    ret i64 %bits
}

define i64 @draw_integer(ptr %fill, ptr %state, i64 %least, i64 %span, i64 %is_legacy) nounwind {
    %number_at = alloca i64
    %is_masked = trunc i64 %is_legacy to i1
    call void %fill(ptr %state, i64 %least, i64 %span, i64 1, i1 zeroext %is_masked, ptr %number_at)
    %number = load i64, ptr %number_at
    ret i64 %number
}
