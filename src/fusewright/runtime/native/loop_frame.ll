; The state of one run of a native loop: the GIL, the objects that it has read, and its memory.
;
; A loop counts no references. What it has read on entry is *pinned* until it ends. What it makes or
; takes out of a container is *held*, and its own arrays are *blocks*. At the top of an iteration it
; names its *roots*, which are all that its variables refer to, and the rest is let go.

%Frame = type {
    ptr,       ; 0: the thread's state, while it is without the GIL
    i64,       ; 1: whether it may be so, as it may unless it uses containers
    ptr,       ; 2: the list of the held objects, or null
    [3 x ptr], ; 3: an error that is yet to be raised
    i64,       ; 4: when Python last ran, or 0 before the first poll
    i64,       ; 5: threads, or 0 before they are needed
    ptr,       ; 6: @run_in_pool
    i64,       ; 7: how many blocks there are
    i64,       ; 8: how many pins
    ptr,       ; 9: the pins, which start where the room for blocks ends
    ptr,       ; 10: the sweeps that are queued, or null
    [0 x %Block]
}
%Block = type {
    ptr,  ; 0: an ndarray
    i64,  ; 1: its elements
    i64   ; 2: the place in the code that uses it. It is negative while that has it in use.
}
%Pin = type { ptr, ptr, ptr }  ; A container, a key, and what was found there.

@breathe = external global i8
@dict_type = external global i8
@method_type = external global i8
@builtin_type = external global i8
@kernel_runs = external global i64

declare ptr @new_array(ptr, i64, ptr, ptr, i64, i64)
declare ptr @PyCell_Get(ptr)
declare ptr @PyDict_GetItem(ptr, ptr)
declare void @PyErr_Clear()
declare void @PyErr_Fetch(ptr, ptr, ptr)
declare void @PyErr_NormalizeException(ptr, ptr, ptr)
declare void @PyErr_Restore(ptr, ptr, ptr)
declare void @PyEval_RestoreThread(ptr)
declare ptr @PyEval_SaveThread()
declare i32 @PyException_SetTraceback(ptr, ptr)
declare i32 @PyList_Append(ptr, ptr)
declare ptr @PyList_New(i64)
declare ptr @PyObject_CallNoArgs(ptr)
declare ptr @PyObject_GetAttr(ptr, ptr)
declare i32 @PyObject_RichCompareBool(ptr, ptr, i32)
declare void @Py_DecRef(ptr)
declare void @Py_IncRef(ptr)

define i64 @open_loop(ptr %frame, i64 %may_detach, i64 %block_room) nounwind {
    %may_detach_at = getelementptr %Frame, ptr %frame, i64 0, i32 1
    store i64 %may_detach, ptr %may_detach_at
    %pins = getelementptr %Frame, ptr %frame, i64 0, i32 11, i64 %block_room
    %pins_at = getelementptr %Frame, ptr %frame, i64 0, i32 9
    store ptr %pins, ptr %pins_at
    ret i64 0
}

; Returns the result, or null if there is an error to raise. A run that has `%burnt` some fuel is
; counted, and adds that to `%total`.
define ptr @close_loop(ptr %frame, ptr %result, ptr %total, i64 %burnt) nounwind {
entry:
    call i1 @attach(ptr %frame)
    %has_run = icmp sge i64 %burnt, 0
    br i1 %has_run, label %account, label %blocks

account:
    atomicrmw add ptr @kernel_runs, i64 1 monotonic
    %last_at = getelementptr %Frame, ptr %frame, i64 0, i32 4
    %last = load i64, ptr %last_at
    %has_polled = icmp ne i64 %last, 0
    %amount = select i1 %has_polled, i64 $later_fuel, i64 %burnt
    %before = load atomic i64, ptr %total monotonic, align 8
    %after = add i64 %before, %amount
    store atomic i64 %after, ptr %total monotonic, align 8
    br label %blocks

blocks:
    %block_count_at = getelementptr %Frame, ptr %frame, i64 0, i32 7
    %block_count = load i64, ptr %block_count_at
    %first_block = getelementptr %Frame, ptr %frame, i64 0, i32 11
    call void @release_column(ptr %first_block, i64 %block_count)
    %pin_count_at = getelementptr %Frame, ptr %frame, i64 0, i32 8
    %pin_count = load i64, ptr %pin_count_at
    %pins_at = getelementptr %Frame, ptr %frame, i64 0, i32 9
    %pins = load ptr, ptr %pins_at
    %first_found = getelementptr %Pin, ptr %pins, i64 0, i32 2
    call void @release_column(ptr %first_found, i64 %pin_count)
    %held_at = getelementptr %Frame, ptr %frame, i64 0, i32 2
    %held = load ptr, ptr %held_at
    call void @Py_DecRef(ptr %held)
    %error_at = getelementptr %Frame, ptr %frame, i64 0, i32 3
    %error = load [3 x ptr], ptr %error_at
    %class = extractvalue [3 x ptr] %error, 0
    %has_failed = icmp ne ptr %class, null
    br i1 %has_failed, label %raise, label %done

raise:
    call void @Py_DecRef(ptr %result)
    %exception = extractvalue [3 x ptr] %error, 1
    %traceback = extractvalue [3 x ptr] %error, 2
    call void @PyErr_Restore(ptr %class, ptr %exception, ptr %traceback)
    ret ptr null

done:
    ret ptr %result
}

; Of a table whose rows have three words.
define internal void @release_column(ptr %first, i64 %count) nounwind {
entry:
    br label %next

next:
    %row = phi i64 [ 0, %entry ], [ %following, %release ]
    %is_done = icmp eq i64 %row, %count
    br i1 %is_done, label %done, label %release

release:
    %at = getelementptr [3 x ptr], ptr %first, i64 %row
    %object = load ptr, ptr %at
    call void @Py_DecRef(ptr %object)
    %following = add i64 %row, 1
    br label %next

done:
    ret void
}

; The GIL.

; Returns whether the thread was without it. Python may then look at any array, or free one.
define internal i1 @attach(ptr %frame) alwaysinline nounwind {
    call i64 @flush(ptr %frame)
    %was_detached = call i1 @take_gil(ptr %frame)
    ret i1 %was_detached
}

define internal i1 @take_gil(ptr %frame) alwaysinline nounwind {
entry:
    %state = load ptr, ptr %frame
    %is_detached = icmp ne ptr %state, null
    br i1 %is_detached, label %restore, label %done

restore:
    call void @PyEval_RestoreThread(ptr %state)
    store ptr null, ptr %frame
    br label %done

done:
    ret i1 %is_detached
}

define internal void @detach_if(ptr %frame, i1 %is_wanted) nounwind {
entry:
    %state = load ptr, ptr %frame
    %is_attached = icmp eq ptr %state, null
    %may_detach = call i1 @may_detach(ptr %frame)
    %is_possible = and i1 %is_attached, %may_detach
    %is_due = and i1 %is_possible, %is_wanted
    br i1 %is_due, label %save, label %done

save:
    %saved = call ptr @PyEval_SaveThread()
    store ptr %saved, ptr %frame
    br label %done

done:
    ret void
}

define internal i1 @may_detach(ptr %frame) alwaysinline nounwind {
    %at = getelementptr %Frame, ptr %frame, i64 0, i32 1
    %word = load i64, ptr %at
    %answer = icmp ne i64 %word, 0
    ret i1 %answer
}

; Errors.

; Passes on the result of a call of CPython's. If that is null, the frame takes the error.
define internal ptr @noted(ptr %frame, ptr %result) alwaysinline nounwind {
entry:
    %has_failed = icmp eq ptr %result, null
    br i1 %has_failed, label %look, label %done

look:
    %class_at = getelementptr %Frame, ptr %frame, i64 0, i32 3, i64 0
    %class = load ptr, ptr %class_at
    %is_first = icmp eq ptr %class, null
    br i1 %is_first, label %fetch, label %drop

fetch:
    %exception_at = getelementptr ptr, ptr %class_at, i64 1
    %traceback_at = getelementptr ptr, ptr %class_at, i64 2
    call void @PyErr_Fetch(ptr %class_at, ptr %exception_at, ptr %traceback_at)
    br label %done

drop:
    call void @PyErr_Clear()
    br label %done

done:
    ret ptr %result
}

; The frame's error as an exception, which the caller then owns, or null.
define ptr @take_error(ptr %frame) nounwind {
entry:
    call i1 @attach(ptr %frame)
    %class_at = getelementptr %Frame, ptr %frame, i64 0, i32 3, i64 0
    %exception_at = getelementptr ptr, ptr %class_at, i64 1
    %traceback_at = getelementptr ptr, ptr %class_at, i64 2
    call void @PyErr_NormalizeException(ptr %class_at, ptr %exception_at, ptr %traceback_at)
    %error = load [3 x ptr], ptr %class_at
    store [3 x ptr] zeroinitializer, ptr %class_at
    %class = extractvalue [3 x ptr] %error, 0
    %exception = extractvalue [3 x ptr] %error, 1
    %traceback = extractvalue [3 x ptr] %error, 2
    %has_traceback = icmp ne ptr %traceback, null
    br i1 %has_traceback, label %attach, label %done

attach:
    call i32 @PyException_SetTraceback(ptr %exception, ptr %traceback)
    br label %done

done:
    call void @Py_DecRef(ptr %class)
    call void @Py_DecRef(ptr %traceback)
    ret ptr %exception
}

; Pins.

; An item of a dict, the contents of a cell if the key is null, or else an attribute. Null for none.
define ptr @look_up(ptr %frame, ptr %container, ptr %key) nounwind {
    %found = call ptr @fetch(ptr %container, ptr %key)
    %count_at = getelementptr %Frame, ptr %frame, i64 0, i32 8
    %count = load i64, ptr %count_at
    %more = add i64 %count, 1
    store i64 %more, ptr %count_at
    %pins_at = getelementptr %Frame, ptr %frame, i64 0, i32 9
    %pins = load ptr, ptr %pins_at
    %pin_at = getelementptr %Pin, ptr %pins, i64 %count
    %placed = insertvalue %Pin poison, ptr %container, 0
    %keyed = insertvalue %Pin %placed, ptr %key, 1
    %pin = insertvalue %Pin %keyed, ptr %found, 2
    store %Pin %pin, ptr %pin_at
    ret ptr %found
}

define internal ptr @fetch(ptr %container, ptr %key) nounwind {
entry:
    %is_cell = icmp eq ptr %key, null
    br i1 %is_cell, label %cell, label %other

cell:
    %contents = call ptr @PyCell_Get(ptr %container)
    ret ptr %contents

other:
    %type = call ptr @type_of(ptr %container)
    %is_dict = icmp eq ptr %type, @dict_type
    br i1 %is_dict, label %item, label %attribute

item:
    %borrowed = call ptr @PyDict_GetItem(ptr %container, ptr %key)
    call void @Py_IncRef(ptr %borrowed)
    ret ptr %borrowed

attribute:
    %value = call ptr @PyObject_GetAttr(ptr %container, ptr %key)
    call void @PyErr_Clear()
    ret ptr %value
}

define internal ptr @type_of(ptr %object) alwaysinline nounwind {
    %at = getelementptr i8, ptr %object, i64 $type_offset
    %type = load ptr, ptr %at
    ret ptr %type
}

; Whether another thread or a signal's handler has rebound anything that is pinned.
define internal i1 @is_stale(ptr %frame) nounwind {
entry:
    %count_at = getelementptr %Frame, ptr %frame, i64 0, i32 8
    %count = load i64, ptr %count_at
    %pins_at = getelementptr %Frame, ptr %frame, i64 0, i32 9
    %pins = load ptr, ptr %pins_at
    br label %next

next:
    %row = phi i64 [ 0, %entry ], [ %following, %judge ]
    %is_done = icmp eq i64 %row, %count
    br i1 %is_done, label %fresh, label %look

look:
    %pin_at = getelementptr %Pin, ptr %pins, i64 %row
    %pin = load %Pin, ptr %pin_at
    %container = extractvalue %Pin %pin, 0
    %key = extractvalue %Pin %pin, 1
    %old = extractvalue %Pin %pin, 2
    %new = call ptr @fetch(ptr %container, ptr %key)
    %is_identical = icmp eq ptr %new, %old
    %was_absent = icmp eq ptr %old, null
    %is_absent = icmp eq ptr %new, null
    %lacks_one = or i1 %was_absent, %is_absent
    %is_decided = or i1 %is_identical, %lacks_one
    br i1 %is_decided, label %judge, label %classify

classify:  ; A method is bound anew at each look.
    %type = call ptr @type_of(ptr %new)
    %old_type = call ptr @type_of(ptr %old)
    %is_python_method = icmp eq ptr %type, @method_type
    %is_builtin = icmp eq ptr %type, @builtin_type
    %is_method = or i1 %is_python_method, %is_builtin
    %is_alike = icmp eq ptr %type, %old_type
    %are_methods = and i1 %is_method, %is_alike
    br i1 %are_methods, label %compare, label %judge

compare:
    %answer = call i32 @PyObject_RichCompareBool(ptr %new, ptr %old, i32 2)
    %is_equal = icmp eq i32 %answer, 1
    br label %judge

judge:
    %is_same = phi i1 [ %is_identical, %look ], [ false, %classify ], [ %is_equal, %compare ]
    call void @Py_DecRef(ptr %new)
    %following = add i64 %row, 1
    br i1 %is_same, label %next, label %stale

stale:
    ret i1 true

fresh:
    ret i1 false
}

; Lets Python run now and then. Returns 1 if the loop has to take its exit.
define i64 @poll(ptr %frame, ptr %roots, i64 %root_count) nounwind {
entry:
    %class_at = getelementptr %Frame, ptr %frame, i64 0, i32 3, i64 0
    %class = load ptr, ptr %class_at
    %has_error = icmp ne ptr %class, null
    br i1 %has_error, label %stop, label %time

time:
    %now = call i64 @now_ns()
    %last_at = getelementptr %Frame, ptr %frame, i64 0, i32 4
    %last = load i64, ptr %last_at
    %is_first = icmp eq i64 %last, 0
    br i1 %is_first, label %rested, label %judge

judge:  ; To get the GIL back may take milliseconds, but a loop that keeps it has to share it.
    %may_detach = call i1 @may_detach(ptr %frame)
    %interval = select i1 %may_detach, i64 30000000, i64 2000000
    %elapsed = sub i64 %now, %last
    %is_due = icmp sgt i64 %elapsed, %interval
    br i1 %is_due, label %rest, label %go_on

rest:
    call i1 @attach(ptr %frame)
    call i64 @hold_roots(ptr %frame, ptr %roots, i64 %root_count)
    %answer = call ptr @PyObject_CallNoArgs(ptr @breathe)
    call ptr @noted(ptr %frame, ptr %answer)
    call void @Py_DecRef(ptr %answer)
    %is_interrupted = icmp eq ptr %answer, null
    br i1 %is_interrupted, label %stop, label %verify

verify:
    %is_stale = call i1 @is_stale(ptr %frame)
    br i1 %is_stale, label %stop, label %rested

rested:
    %later = call i64 @now_ns()
    store i64 %later, ptr %last_at
    call void @detach_if(ptr %frame, i1 true)
    br label %go_on

go_on:
    ret i64 0

stop:
    ret i64 1
}

; Held objects.

; Takes over a reference. Returns the object, or null if that is null or there is no memory.
define ptr @hold(ptr %frame, ptr %object) nounwind {
entry:
    %held_at = getelementptr %Frame, ptr %frame, i64 0, i32 2
    %held = load ptr, ptr %held_at
    %is_absent = icmp eq ptr %object, null
    br i1 %is_absent, label %failed, label %look

look:
    %is_first = icmp eq ptr %held, null
    br i1 %is_first, label %make, label %add

make:
    %made = call ptr @PyList_New(i64 0)
    store ptr %made, ptr %held_at
    %has_no_list = icmp eq ptr %made, null
    br i1 %has_no_list, label %failed, label %add

add:
    %list = phi ptr [ %held, %look ], [ %made, %make ]
    %status = call i32 @PyList_Append(ptr %list, ptr %object)
    %is_added = icmp eq i32 %status, 0
    br i1 %is_added, label %done, label %failed

failed:  ; The object is leaked, as something may still refer to it.
    call ptr @noted(ptr %frame, ptr null)
    ret ptr null

done:
    call void @Py_DecRef(ptr %object)
    ret ptr %object
}

; A loop that may give up the GIL has borrowed nothing. A negative count leaves all as it is.
define i64 @hold_roots(ptr %frame, ptr %roots, i64 %count) nounwind {
entry:
    %may_detach = call i1 @may_detach(ptr %frame)
    %is_unknown = icmp slt i64 %count, 0
    %is_done = or i1 %may_detach, %is_unknown
    br i1 %is_done, label %done, label %hold

hold:
    call void @hold_only(ptr %frame, ptr %roots, i64 %count)
    br label %done

done:
    ret i64 0
}

define internal void @hold_only(ptr %frame, ptr %roots, i64 %count) nounwind {
entry:
    %held_at = getelementptr %Frame, ptr %frame, i64 0, i32 2
    %earlier = load ptr, ptr %held_at
    store ptr null, ptr %held_at
    br label %next

next:
    %index = phi i64 [ 0, %entry ], [ %following, %look ], [ %following, %keep ]
    %is_done = icmp eq i64 %index, %count
    br i1 %is_done, label %done, label %look

look:
    %root_at = getelementptr ptr, ptr %roots, i64 %index
    %root = load ptr, ptr %root_at
    %following = add i64 %index, 1
    %is_absent = icmp eq ptr %root, null
    br i1 %is_absent, label %next, label %keep

keep:
    call void @Py_IncRef(ptr %root)
    call ptr @hold(ptr %frame, ptr %root)
    br label %next

done:
    call void @Py_DecRef(ptr %earlier)
    ret void
}

; Frees the blocks that are no roots, and the held objects too if many have gathered.
define i64 @collect(ptr %frame, ptr %roots, i64 %root_count) nounwind {
entry:
    %count_at = getelementptr %Frame, ptr %frame, i64 0, i32 7
    %count = load i64, ptr %count_at
    br label %next_block

next_block:
    %row = phi i64 [ 0, %entry ], [ %next_row, %look ], [ %next_row, %compare ], [ %next_row, %free ]
    %all_seen = icmp eq i64 %row, %count
    br i1 %all_seen, label %objects, label %look

look:
    %block_at = getelementptr %Frame, ptr %frame, i64 0, i32 11, i64 %row
    %array = load ptr, ptr %block_at
    %user_at = getelementptr %Block, ptr %block_at, i64 0, i32 2
    %user = load i64, ptr %user_at
    %next_row = add i64 %row, 1
    %is_in_use = icmp slt i64 %user, 0
    br i1 %is_in_use, label %next_root, label %next_block

next_root:
    %index = phi i64 [ 0, %look ], [ %next_index, %compare ]
    %none_left = icmp eq i64 %index, %root_count
    br i1 %none_left, label %free, label %compare

compare:
    %root_at = getelementptr ptr, ptr %roots, i64 %index
    %root = load ptr, ptr %root_at
    %next_index = add i64 %index, 1
    %is_root = icmp eq ptr %root, %array
    br i1 %is_root, label %next_block, label %next_root

free:
    %idle = sub i64 0, %user
    store i64 %idle, ptr %user_at
    br label %next_block

objects:
    %held_at = getelementptr %Frame, ptr %frame, i64 0, i32 2
    %held = load ptr, ptr %held_at
    %may_detach = call i1 @may_detach(ptr %frame)
    %has_none = icmp eq ptr %held, null
    %is_done = or i1 %has_none, %may_detach
    br i1 %is_done, label %done, label %weigh

weigh:
    %length_at = getelementptr i8, ptr %held, i64 $data_offset
    %length = load i64, ptr %length_at
    %most = add i64 %root_count, 8
    %are_many = icmp sgt i64 %length, %most
    br i1 %are_many, label %drop, label %done

drop:
    call void @hold_only(ptr %frame, ptr %roots, i64 %root_count)
    br label %done

done:
    ret i64 0
}

; Blocks.

; An array with room for `%size` elements: one that this `%user` has had before, or else a new one
; of this form, which is a shape and its strides. One that has to grow gets room for more. Null if
; there is no memory.
define ptr @take(
    ptr %frame, i64 %user, ptr %dtype, i64 %itemsize, i64 %size, i64 %rank, ptr %form
) nounwind {
entry:
    %roomy_at = alloca i64
    %count_at = getelementptr %Frame, ptr %frame, i64 0, i32 7
    %count = load i64, ptr %count_at
    %in_use = sub i64 0, %user
    br label %next

next:
    %row = phi i64 [ 0, %entry ], [ %following, %look ]
    %block_at = getelementptr %Frame, ptr %frame, i64 0, i32 11, i64 %row
    %capacity_at = getelementptr %Block, ptr %block_at, i64 0, i32 1
    %user_at = getelementptr %Block, ptr %block_at, i64 0, i32 2
    %none_left = icmp eq i64 %row, %count
    br i1 %none_left, label %add, label %look

look:
    %its_user = load i64, ptr %user_at
    %following = add i64 %row, 1
    %is_ours = icmp eq i64 %its_user, %user
    br i1 %is_ours, label %measure, label %next

measure:
    %old = load ptr, ptr %block_at
    %capacity = load i64, ptr %capacity_at
    %fits = icmp sle i64 %size, %capacity
    br i1 %fits, label %reuse, label %grow

reuse:
    store i64 %in_use, ptr %user_at
    ret ptr %old

grow:
    %slack = lshr i64 %size, 1
    %roomy = add i64 %size, %slack
    store i64 %roomy, ptr %roomy_at
    br label %allocate

add:
    %pins_at = getelementptr %Frame, ptr %frame, i64 0, i32 9
    %pins = load ptr, ptr %pins_at
    %strides = getelementptr i64, ptr %form, i64 %rank
    %more = add i64 %count, 1
    %is_full = icmp eq ptr %block_at, %pins
    br i1 %is_full, label %failed, label %allocate

allocate:
    %elements = phi i64 [ %roomy, %grow ], [ %size, %add ]
    %new_rank = phi i64 [ 1, %grow ], [ %rank, %add ]
    %new_shape = phi ptr [ %roomy_at, %grow ], [ %form, %add ]
    %new_strides = phi ptr [ null, %grow ], [ %strides, %add ]
    %replaced = phi ptr [ %old, %grow ], [ null, %add ]
    %new_count = phi i64 [ %count, %grow ], [ %more, %add ]
    %bytes = mul i64 %elements, %itemsize
    %was_detached = call i1 @attach(ptr %frame)
    %array = call ptr @new_array(
        ptr %dtype, i64 %new_rank, ptr %new_shape, ptr %new_strides, i64 %bytes, i64 0)
    %has_failed = icmp eq ptr %array, null
    br i1 %has_failed, label %no_memory, label %keep

keep:
    call void @Py_DecRef(ptr %replaced)
    call void @detach_if(ptr %frame, i1 %was_detached)
    store ptr %array, ptr %block_at
    store i64 %elements, ptr %capacity_at
    store i64 %in_use, ptr %user_at
    store i64 %new_count, ptr %count_at
    ret ptr %array

no_memory:  ; NumPy will say so itself.
    call void @PyErr_Clear()
    br label %failed

failed:
    ret ptr null
}

; Python is to have this array, so if it is a block it becomes a held object.
define internal void @escape(ptr %frame, ptr %array) nounwind {
entry:
    %count_at = getelementptr %Frame, ptr %frame, i64 0, i32 7
    %count = load i64, ptr %count_at
    br label %next

next:
    %row = phi i64 [ 0, %entry ], [ %following, %look ]
    %none_left = icmp eq i64 %row, %count
    br i1 %none_left, label %done, label %look

look:
    %block_at = getelementptr %Frame, ptr %frame, i64 0, i32 11, i64 %row
    %its_array = load ptr, ptr %block_at
    %following = add i64 %row, 1
    %is_found = icmp eq ptr %its_array, %array
    br i1 %is_found, label %remove, label %next

remove:
    %fewer = sub i64 %count, 1
    store i64 %fewer, ptr %count_at
    %last_at = getelementptr %Frame, ptr %frame, i64 0, i32 11, i64 %fewer
    %last = load %Block, ptr %last_at
    store %Block %last, ptr %block_at
    call ptr @hold(ptr %frame, ptr %array)
    br label %done

done:
    ret void
}
