; The pool that large arrays and workspaces get their memory from. It follows `arrays.ll` in one
; module. `arrays.py` fills in the names that start with a dollar sign, and appends a `blocks_*.ll`.
;
; A result may live for ever, so it *takes* a block that fits it closely. What lives only during a
; call *borrows* one, which may be several times too large. So calls of mixed sizes share the blocks
; that the largest of them needs. A *sweeper* thread frees the blocks that have lain idle for a
; while. It sleeps between its rounds, runs no Python, and ends once the pool is empty.

; NumPy's PyDataMem_Handler: a name, a version, a context, malloc, calloc, realloc and free.
%Handler = type { [127 x i8], i8, ptr, ptr, ptr, ptr, ptr }

@taking = global %Handler {
    [127 x i8] c"$handler_name", i8 1, ptr null, ptr @take, ptr @take_zeroed, ptr @retake, ptr @give
}
@borrowing = global %Handler {
    [127 x i8] c"$handler_name", i8 1, ptr null, ptr @borrow, ptr @take_zeroed, ptr @retake, ptr @give
}
@taking_capsule = global ptr null     ; Set from Python.
@borrowing_capsule = global ptr null  ; Set from Python.

; The blocks that are kept, from the one that has waited longest. The word before a block is its
; capacity, and the word before that is the address that NumPy's own allocator gave.
@blocks = internal global [$max_blocks x ptr] zeroinitializer
@block_count = internal global i64 0
@idle_count = internal global i64 0  ; The first so many have waited since the sweeper's last round.
@kept_bytes = global i64 0
@has_sweeper = internal global i1 false
; Guards those five. Nobody waits for it: a thread that finds it taken goes to NumPy's allocator.
@locked = internal global i64 0

@default_handler = external global %Handler
@limit = external global i64
@sweep_ms = external global i64
declare ptr @PyArray_NewFromDescr(ptr, ptr, i32, ptr, ptr, ptr, i32, ptr)
declare ptr @PyDataMem_SetHandler(ptr)
declare void @PyErr_Fetch(ptr, ptr, ptr)
declare void @PyErr_Restore(ptr, ptr, ptr)

; A large array is made under a handler of ours. It remembers that, and gives its memory back to it.
define ptr @new_array(
    ptr %dtype, i64 %rank, ptr %shape, ptr %strides, i64 %bytes, i64 %is_temporary
) nounwind {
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
    %borrows = icmp ne i64 %is_temporary, 0
    %capsule_at = select i1 %borrows, ptr @borrowing_capsule, ptr @taking_capsule
    %capsule = load ptr, ptr %capsule_at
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

define ptr @take(ptr %context, i64 %bytes) nounwind {
    %block = call ptr @find(i64 %bytes, i64 1)
    ret ptr %block
}

define ptr @borrow(ptr %context, i64 %bytes) nounwind {
    %block = call ptr @find(i64 %bytes, i64 $borrowing_ratio)
    ret ptr %block
}

; The block that was given back last among those that are at most an eighth too large, as it may
; still be in the cache. Otherwise the smallest that is up to `ratio` times too large. Otherwise a
; new one, or null. That replaces the largest of those that are up to `ratio` times too small.
define internal ptr @find(i64 %bytes, i64 %ratio) nounwind {
entry:
    %has_lock = call i1 @try_lock()
    br i1 %has_lock, label %search, label %allocate

search:
    %count = load i64, ptr @block_count
    %slack = lshr i64 %bytes, 3
    %most = mul i64 %bytes, %ratio
    %least = udiv i64 %bytes, %ratio
    br label %next

next:
    %after = phi i64 [ %count, %search ], [ %index, %compare ]
    %larger = phi i64 [ -1, %search ], [ %next_larger, %compare ]
    %larger_bytes = phi i64 [ %most, %search ], [ %next_larger_bytes, %compare ]
    %smaller = phi i64 [ -1, %search ], [ %next_smaller, %compare ]
    %smaller_bytes = phi i64 [ %least, %search ], [ %next_smaller_bytes, %compare ]
    %index = sub i64 %after, 1
    %none_left = icmp eq i64 %after, 0
    br i1 %none_left, label %settle, label %try

try:
    %block_at = getelementptr ptr, ptr @blocks, i64 %index
    %block = load ptr, ptr %block_at
    %capacity = call i64 @capacity(ptr %block)
    %excess = sub i64 %capacity, %bytes
    %fits = icmp ule i64 %excess, %slack
    br i1 %fits, label %reuse, label %compare

compare:
    %is_larger = call i1 @is_between(i64 %bytes, i64 %capacity, i64 %larger_bytes)
    %next_larger = select i1 %is_larger, i64 %index, i64 %larger
    %next_larger_bytes = select i1 %is_larger, i64 %capacity, i64 %larger_bytes
    %is_smaller = call i1 @is_between(i64 %smaller_bytes, i64 %capacity, i64 %bytes)
    %next_smaller = select i1 %is_smaller, i64 %index, i64 %smaller
    %next_smaller_bytes = select i1 %is_smaller, i64 %capacity, i64 %smaller_bytes
    br label %next

settle:
    %has_larger = icmp sge i64 %larger, 0
    br i1 %has_larger, label %reuse, label %miss

reuse:
    %chosen = phi i64 [ %index, %try ], [ %larger, %settle ]
    %kept = call ptr @remove(i64 %chosen)
    call void @unlock()
    ret ptr %kept

miss:
    %has_smaller = icmp sge i64 %smaller, 0
    br i1 %has_smaller, label %replace, label %give_up

replace:
    call void @discard(i64 %smaller)
    br label %give_up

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

define internal i1 @is_between(i64 %low, i64 %number, i64 %high) alwaysinline nounwind {
    %is_above = icmp ugt i64 %number, %low
    %is_below = icmp ult i64 %number, %high
    %both = and i1 %is_above, %is_below
    ret i1 %both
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
    call void @shrink(i64 %room, i64 sub (i64 $max_blocks, i64 1), ptr @evict)
    %count = call i64 @add(ptr @block_count, i64 1)
    %others = call i64 @add(ptr @kept_bytes, i64 %capacity)
    %block_at = getelementptr ptr, ptr @blocks, i64 %count
    store ptr %block, ptr %block_at
    %kept_bytes = add i64 %others, %capacity
    %is_little = icmp ule i64 %kept_bytes, $max_unswept_bytes
    %has_sweeper = load i1, ptr @has_sweeper
    %is_settled = or i1 %is_little, %has_sweeper
    br i1 %is_settled, label %kept, label %start

start:
    %has_started = call i1 @start_thread(ptr @sweep)
    store i1 %has_started, ptr @has_sweeper
    br label %kept

kept:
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

; The life of the sweeper.
define internal void @sweep(ptr %nothing) nounwind {
entry:
    br label %wait

wait:
    %milliseconds = load i64, ptr @sweep_ms
    call void @rest(i64 %milliseconds)
    %has_lock = call i1 @try_lock()
    br i1 %has_lock, label %round, label %wait

round:
    %count = load i64, ptr @block_count
    %idle = load i64, ptr @idle_count
    %left = sub i64 %count, %idle
    call void @shrink(i64 u0x7FFFFFFFFFFFFFFF, i64 %left, ptr @discard)
    store i64 %left, ptr @idle_count
    %goes_on = icmp sgt i64 %left, 0
    store i1 %goes_on, ptr @has_sweeper
    call void @unlock()
    br i1 %goes_on, label %wait, label %done

done:
    ret void
}

; For a forked child. It has no sweeper, and would have to copy each page before it stored into it.
; Only the sweeper can have had the lock, since `os.fork` has Python's other threads detach, and no
; holder does. The list may then be half changed, so it is dropped.
define void @forget_blocks() nounwind {
entry:
    %has_lock = call i1 @try_lock()
    br i1 %has_lock, label %free, label %forget

free:
    call void @shrink(i64 0, i64 0, ptr @discard)
    br label %forget

forget:
    store i64 0, ptr @block_count
    store i64 0, ptr @idle_count
    store i64 0, ptr @kept_bytes
    store i1 false, ptr @has_sweeper
    call void @unlock()
    ret void
}

; False, with nothing done, if another thread has the lock.
define zeroext i1 @try_shrink(i64 %bytes) nounwind {
entry:
    %has_lock = call i1 @try_lock()
    br i1 %has_lock, label %shrink, label %done

shrink:
    call void @shrink(i64 %bytes, i64 $max_blocks, ptr @discard)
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

; `drop` the oldest blocks, until no more than these bytes and blocks are kept.
define internal void @shrink(i64 %bytes, i64 %blocks, ptr %drop) nounwind {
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
    call void %drop(i64 0)
    br label %next

done:
    ret void
}

; Free a kept block to make room. The next allocation may well use its pages.
define internal void @evict(i64 %index) nounwind {
    %block = call ptr @remove(i64 %index)
    call void @release(ptr %block)
    ret void
}

; Free one that is not needed, and give its pages to the system.
define internal void @discard(i64 %index) nounwind {
    %block = call ptr @remove(i64 %index)
    %capacity = call i64 @capacity(ptr %block)
    call void @discard_pages(ptr %block, i64 %capacity)
    call void @release(ptr %block)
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
    %idle = load i64, ptr @idle_count
    %was_idle = icmp slt i64 %index, %idle
    %fewer = sext i1 %was_idle to i64
    call i64 @add(ptr @idle_count, i64 %fewer)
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
