; A kernel's workspace. It comes from the pool in blocks.ll, whose blocks start half a page before a
; page boundary.

declare ptr @take_block(ptr, i64)
declare void @give_block(ptr, ptr, i64)

; Room that starts on a page, and is good until the next call of this. Null, with MemoryError set.
define internal ptr @workspace(ptr %frame, i64 %bytes) nounwind {
entry:
    %block_at = getelementptr %Frame, ptr %frame, i64 0, i32 4
    %capacity_at = getelementptr %Frame, ptr %frame, i64 0, i32 5
    %capacity = load i64, ptr %capacity_at
    %fits = icmp ule i64 %bytes, %capacity
    br i1 %fits, label %done, label %grow

grow:
    %was_detached = call i1 @attach(ptr %frame)
    call void @drop_workspace(ptr %frame)
    %padded = add i64 %bytes, 2048
    %taken = call ptr @take_block(ptr null, i64 %padded)
    %has_failed = icmp eq ptr %taken, null
    br i1 %has_failed, label %no_memory, label %keep

keep:
    store ptr %taken, ptr %block_at
    store i64 %bytes, ptr %capacity_at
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
    %block_at = getelementptr %Frame, ptr %frame, i64 0, i32 4
    %capacity_at = getelementptr %Frame, ptr %frame, i64 0, i32 5
    %block = load ptr, ptr %block_at
    call void @give_block(ptr null, ptr %block, i64 0)
    store ptr null, ptr %block_at
    store i64 0, ptr %capacity_at
    ret void
}
