; The memory that a call has besides its objects: the arena of a loop, and a kernel's workspace.
; Both come from the pool in arrays.ll, whose blocks start half a page before a page boundary.

; A block's elements start 64 bytes after this.
%Block = type {
    i64,  ; 0: how many variables hold it. At 0 it is free.
    i64,  ; 1: its capacity
    ptr   ; 2: the next block
}

declare ptr @take_block(ptr, i64)
declare void @give_block(ptr, ptr, i64)

define internal i64 @open_arena(ptr %frame, ptr %words, ptr %operands, i64 %count) nounwind {
    atomicrmw add ptr @kernel_runs, i64 1 monotonic
    call i1 @detach_if(ptr %frame, i1 true)
    ret i64 0
}

define internal i64 @close_arena(ptr %frame, ptr %words, ptr %operands, i64 %count) nounwind {
    call void @leave_arena(ptr %frame)
    ret i64 0
}

define internal void @leave_arena(ptr %frame) nounwind {
    call i1 @attach(ptr %frame)
    %arena = getelementptr %Frame, ptr %frame, i64 0, i32 3
    call void @give_blocks(ptr %arena, i64 -1)
    call void @drop_workspace(ptr %frame)
    ret void
}

; The smallest free block that is large enough, or else a new one. Null, with MemoryError set.
define ptr @take_from_arena(ptr %frame, i64 %bytes) nounwind {
entry:
    %arena = getelementptr %Frame, ptr %frame, i64 0, i32 3
    %first = load ptr, ptr %arena
    br label %next

next:
    %at = phi ptr [ %first, %entry ], [ %following, %try ]
    %best = phi ptr [ null, %entry ], [ %better, %try ]
    %least = phi i64 [ -1, %entry ], [ %less, %try ]
    %none_left = icmp eq ptr %at, null
    br i1 %none_left, label %decide, label %try

try:
    %block = load %Block, ptr %at
    %holders = extractvalue %Block %block, 0
    %capacity = extractvalue %Block %block, 1
    %following = extractvalue %Block %block, 2
    %is_free = icmp eq i64 %holders, 0
    %fits = icmp uge i64 %capacity, %bytes
    %is_smaller = icmp ult i64 %capacity, %least
    %serves = and i1 %is_free, %fits
    %wins = and i1 %serves, %is_smaller
    %better = select i1 %wins, ptr %at, ptr %best
    %less = select i1 %wins, i64 %capacity, i64 %least
    br label %next

decide:
    %has_none = icmp eq ptr %best, null
    br i1 %has_none, label %allocate, label %reuse

reuse:
    store i64 1, ptr %best
    ret ptr %best

allocate:
    ; Every free block is too small. The slack is for a size that grows with each iteration.
    %was_detached = call i1 @attach(ptr %frame)
    call void @give_blocks(ptr %arena, i64 0)
    %eighth = lshr i64 %bytes, 3
    %slack = call i64 @llvm.umin.i64(i64 %eighth, i64 1048576)
    %padded = add i64 %bytes, %slack
    %room = or i64 %padded, 1023
    %total = add i64 %room, 64
    %taken = call ptr @take_block(ptr null, i64 %total)
    %has_failed = icmp eq ptr %taken, null
    br i1 %has_failed, label %no_memory, label %link

link:
    %rest = load ptr, ptr %arena
    %sized = insertvalue %Block { i64 1, i64 0, ptr null }, i64 %room, 1
    %linked = insertvalue %Block %sized, ptr %rest, 2
    store %Block %linked, ptr %taken
    store ptr %taken, ptr %arena
    br label %done

no_memory:
    call ptr @PyErr_NoMemory()
    br label %done

done:
    call i1 @detach_if(ptr %frame, i1 %was_detached)
    ret ptr %taken
}

; Give the pool the blocks that have at most so many holders.
define internal void @give_blocks(ptr %arena, i64 %most) nounwind {
entry:
    br label %next

next:
    %link = phi ptr [ %arena, %entry ], [ %link, %give ], [ %own_link, %try ]
    %block = load ptr, ptr %link
    %none_left = icmp eq ptr %block, null
    br i1 %none_left, label %done, label %try

try:
    %own_link = getelementptr %Block, ptr %block, i64 0, i32 2
    %holders = load i64, ptr %block
    %goes = icmp ule i64 %holders, %most
    br i1 %goes, label %give, label %next

give:
    %following = load ptr, ptr %own_link
    store ptr %following, ptr %link
    call void @give_block(ptr null, ptr %block, i64 0)
    br label %next

done:
    ret void
}

; Room that starts on a page, and is good until the next call of this. Null, with MemoryError set.
define ptr @workspace(ptr %frame, i64 %bytes) nounwind {
entry:
    %block_at = getelementptr %Frame, ptr %frame, i64 0, i32 5
    %capacity_at = getelementptr %Frame, ptr %frame, i64 0, i32 6
    %capacity = load i64, ptr %capacity_at
    %fits = icmp ule i64 %bytes, %capacity
    br i1 %fits, label %done, label %grow

grow:
    %was_detached = call i1 @attach(ptr %frame)
    call void @drop_workspace(ptr %frame)
    %slack = lshr i64 %capacity, 1  ; In a loop it may grow with each iteration.
    %room = add i64 %bytes, %slack
    %padded = add i64 %room, 2048
    %taken = call ptr @take_block(ptr null, i64 %padded)
    %has_failed = icmp eq ptr %taken, null
    br i1 %has_failed, label %no_memory, label %keep

keep:
    store ptr %taken, ptr %block_at
    store i64 %room, ptr %capacity_at
    call i1 @detach_if(ptr %frame, i1 %was_detached)
    br label %done

done:
    %block = load ptr, ptr %block_at
    %workspace = getelementptr i8, ptr %block, i64 2048
    ret ptr %workspace

no_memory:
    call ptr @PyErr_NoMemory()
    ret ptr null
}

define internal void @drop_workspace(ptr %frame) alwaysinline nounwind {
    %block_at = getelementptr %Frame, ptr %frame, i64 0, i32 5
    %capacity_at = getelementptr %Frame, ptr %frame, i64 0, i32 6
    %block = load ptr, ptr %block_at
    call void @give_block(ptr null, ptr %block, i64 0)
    store ptr null, ptr %block_at
    store i64 0, ptr %capacity_at
    ret void
}
