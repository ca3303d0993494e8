; `heapq.heappush` and `heappop` for numbers and tuples of numbers, which are compared in place.
;
; Each first finds where the item comes to rest, and changes nothing until then. So if it meets two
; items that it cannot compare, it calls CPython's function instead. The heap is a list, and ends up
; in the same order either way.

@heappush = external global i8
@heappop = external global i8
@tuple_type = external global i8
@float64_type = external global i8
@int64_type = external global i8

@push_name = private constant [9 x i8] c"heappush\00"
@pop_name = private constant [8 x i8] c"heappop\00"
@push_method = global { ptr, ptr, i32, ptr } { ptr @push_name, ptr @heap_push, i32 128, ptr null }
@pop_method = global { ptr, ptr, i32, ptr } { ptr @pop_name, ptr @heap_pop, i32 128, ptr null }

define internal ptr @heap_push(ptr %self, ptr %arguments, i64 %count) nounwind {
entry:
    %heap = load ptr, ptr %arguments
    %item_at = getelementptr ptr, ptr %arguments, i64 1
    %item = load ptr, ptr %item_at
    %length = call i64 @first_word(ptr %heap)
    br label %climb

climb:
    %place = phi i64 [ %length, %entry ], [ %parent, %compare ]
    %is_root = icmp eq i64 %place, 0
    br i1 %is_root, label %grow, label %compare

compare:
    %parent = call i64 @parent_of(i64 %place)
    %above = call ptr @heap_item(ptr %heap, i64 %parent)
    %order = call i32 @order_of(ptr %item, ptr %above)
    switch i32 %order, label %grow [ i32 -1, label %climb  i32 2, label %give_up ]

grow:
    %status = call i32 @PyList_Append(ptr %heap, ptr %item)
    %has_grown = icmp eq i32 %status, 0
    br i1 %has_grown, label %shift, label %failed

shift:
    %hole = phi i64 [ %length, %grow ], [ %next, %move ]
    %is_there = icmp eq i64 %hole, %place
    br i1 %is_there, label %done, label %move

move:
    %next = call i64 @parent_of(i64 %hole)
    %moved = call ptr @exchange(ptr %heap, i64 %next, ptr %item)
    call ptr @exchange(ptr %heap, i64 %hole, ptr %moved)
    br label %shift

done:
    call void @Py_IncRef(ptr @none)
    ret ptr @none

failed:
    ret ptr null

give_up:
    %result = call ptr @PyObject_Vectorcall(ptr @heappush, ptr %arguments, i64 %count, ptr null)
    ret ptr %result
}

; It follows the lesser children down to a leaf, and climbs from there with the last item.
define internal ptr @heap_pop(ptr %self, ptr %arguments, i64 %count) nounwind {
entry:
    %heap = load ptr, ptr %arguments
    %length = call i64 @first_word(ptr %heap)
    %left_over = sub i64 %length, 1
    %is_short = icmp slt i64 %left_over, 1
    br i1 %is_short, label %give_up, label %descend

descend:
    %node = phi i64 [ 0, %entry ], [ %left, %look ], [ %lesser, %choose ]
    %twice = shl i64 %node, 1
    %left = add i64 %twice, 1
    %right = add i64 %twice, 2
    %is_leaf = icmp sge i64 %left, %left_over
    br i1 %is_leaf, label %climb, label %look

look:
    %has_two = icmp slt i64 %right, %left_over
    br i1 %has_two, label %choose, label %descend

choose:
    %first = call ptr @heap_item(ptr %heap, i64 %left)
    %second = call ptr @heap_item(ptr %heap, i64 %right)
    %of_children = call i32 @order_of(ptr %first, ptr %second)
    %is_left = icmp eq i32 %of_children, -1
    %lesser = select i1 %is_left, i64 %left, i64 %right
    %is_unknown = icmp eq i32 %of_children, 2
    br i1 %is_unknown, label %give_up, label %descend

climb:
    %place = phi i64 [ %node, %descend ], [ %parent, %compare ]
    %last = call ptr @heap_item(ptr %heap, i64 %left_over)
    %is_root = icmp eq i64 %place, 0
    br i1 %is_root, label %shift, label %compare

compare:
    %parent = call i64 @parent_of(i64 %place)
    %risen = call ptr @heap_item(ptr %heap, i64 %place)
    %order = call i32 @order_of(ptr %last, ptr %risen)
    switch i32 %order, label %shift [ i32 -1, label %climb  i32 2, label %give_up ]

shift:
    %at = phi i64 [ %place, %climb ], [ %place, %compare ], [ %next, %shift ]
    %carried = phi ptr [ %last, %climb ], [ %last, %compare ], [ %displaced, %shift ]
    %displaced = call ptr @exchange(ptr %heap, i64 %at, ptr %carried)
    %next = call i64 @parent_of(i64 %at)
    %is_top = icmp eq i64 %at, 0
    br i1 %is_top, label %done, label %shift

done:
    %length_at = getelementptr i8, ptr %heap, i64 $data_offset
    store i64 %left_over, ptr %length_at
    ret ptr %displaced

give_up:
    %result = call ptr @PyObject_Vectorcall(ptr @heappop, ptr %arguments, i64 %count, ptr null)
    ret ptr %result
}

; -1, 0 or 1, or 2 if only Python can tell.
define internal i32 @order_of(ptr %x, ptr %y) nounwind {
entry:
    %are_tuples = call i1 @are_both(ptr %x, ptr %y, ptr @tuple_type)
    br i1 %are_tuples, label %tuples, label %numbers

numbers:
    %order = call i32 @order_of_numbers(ptr %x, ptr %y)
    ret i32 %order

tuples:
    %length = call i64 @first_word(ptr %x)
    %other_length = call i64 @first_word(ptr %y)
    %shorter = call i64 @llvm.smin.i64(i64 %length, i64 %other_length)
    %xs = getelementptr i8, ptr %x, i64 $tuple_items
    %ys = getelementptr i8, ptr %y, i64 $tuple_items
    br label %next

next:
    %index = phi i64 [ 0, %tuples ], [ %following, %compare ]
    %is_done = icmp eq i64 %index, %shorter
    br i1 %is_done, label %lengths, label %compare

compare:
    %x_at = getelementptr ptr, ptr %xs, i64 %index
    %y_at = getelementptr ptr, ptr %ys, i64 %index
    %x_item = load ptr, ptr %x_at
    %y_item = load ptr, ptr %y_at
    %of_items = call i32 @order_of_numbers(ptr %x_item, ptr %y_item)
    %following = add i64 %index, 1
    %are_equal = icmp eq i32 %of_items, 0
    br i1 %are_equal, label %next, label %differ

differ:
    ret i32 %of_items

lengths:
    %of_lengths = call i32 @llvm.scmp.i32.i64(i64 %length, i64 %other_length)
    ret i32 %of_lengths
}

define internal i32 @order_of_numbers(ptr %x, ptr %y) alwaysinline nounwind {
entry:
    %is_real = call i1 @is_double(ptr %x)
    %is_other_real = call i1 @is_double(ptr %y)
    %are_real = and i1 %is_real, %is_other_real
    br i1 %are_real, label %reals, label %whole

reals:
    %x_bits = call i64 @first_word(ptr %x)
    %y_bits = call i64 @first_word(ptr %y)
    %x_real = bitcast i64 %x_bits to double
    %y_real = bitcast i64 %y_bits to double
    %is_less = fcmp olt double %x_real, %y_real
    %is_more = fcmp ogt double %x_real, %y_real
    %has_nan = fcmp uno double %x_real, %y_real
    %more = zext i1 %is_more to i32
    %ordered = select i1 %is_less, i32 -1, i32 %more
    %of_reals = select i1 %has_nan, i32 2, i32 %ordered
    ret i32 %of_reals

whole:
    %x_whole = call i64 @whole_value(ptr %x)
    %y_whole = call i64 @whole_value(ptr %y)
    %least = call i64 @llvm.smin.i64(i64 %x_whole, i64 %y_whole)
    %is_unknown = icmp eq i64 %least, -9223372036854775808
    %sign = call i32 @llvm.scmp.i32.i64(i64 %x_whole, i64 %y_whole)
    %of_wholes = select i1 %is_unknown, i32 2, i32 %sign
    ret i32 %of_wholes
}

; The least integer stands for anything that is no `int` or `np.int64`.
define internal i64 @whole_value(ptr %x) alwaysinline nounwind {
entry:
    %type = call ptr @type_of(ptr %x)
    %is_int = icmp eq ptr %type, @int_type
    br i1 %is_int, label %int, label %other

int:
    %value = call i64 @int_value(ptr %x)
    ret i64 %value

other:
    %is_numpys = icmp eq ptr %type, @int64_type
    br i1 %is_numpys, label %numpys, label %unknown

numpys:
    %word = call i64 @first_word(ptr %x)
    ret i64 %word

unknown:
    ret i64 -9223372036854775808
}

define internal i1 @is_double(ptr %x) alwaysinline nounwind {
    %type = call ptr @type_of(ptr %x)
    %is_pythons = icmp eq ptr %type, @float_type
    %is_numpys = icmp eq ptr %type, @float64_type
    %answer = or i1 %is_pythons, %is_numpys
    ret i1 %answer
}

define internal i1 @are_both(ptr %x, ptr %y, ptr %wanted) alwaysinline nounwind {
    %x_type = call ptr @type_of(ptr %x)
    %y_type = call ptr @type_of(ptr %y)
    %is_first = icmp eq ptr %x_type, %wanted
    %is_second = icmp eq ptr %y_type, %wanted
    %answer = and i1 %is_first, %is_second
    ret i1 %answer
}

; The length of a list or a tuple, or the bits of a number.
define internal i64 @first_word(ptr %object) alwaysinline nounwind {
    %at = getelementptr i8, ptr %object, i64 $data_offset
    %word = load i64, ptr %at
    ret i64 %word
}

define internal i64 @parent_of(i64 %place) alwaysinline nounwind {
    %before = sub i64 %place, 1
    %parent = ashr i64 %before, 1
    ret i64 %parent
}

define internal ptr @heap_slot(ptr %heap, i64 %place) alwaysinline nounwind {
    %fields = getelementptr i8, ptr %heap, i64 $data_offset
    %items_at = getelementptr ptr, ptr %fields, i64 1
    %items = load ptr, ptr %items_at
    %slot = getelementptr ptr, ptr %items, i64 %place
    ret ptr %slot
}

define internal ptr @heap_item(ptr %heap, i64 %place) alwaysinline nounwind {
    %slot = call ptr @heap_slot(ptr %heap, i64 %place)
    %item = load ptr, ptr %slot
    ret ptr %item
}

define internal ptr @exchange(ptr %heap, i64 %place, ptr %new) alwaysinline nounwind {
    %slot = call ptr @heap_slot(ptr %heap, i64 %place)
    %old = load ptr, ptr %slot
    store ptr %new, ptr %slot
    ret ptr %old
}
