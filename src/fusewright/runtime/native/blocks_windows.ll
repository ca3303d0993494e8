; What `blocks.ll` needs of Windows: see `blocks_posix.ll`.

declare i32 @PyThread_start_new_thread(ptr, ptr)
declare void @Sleep(i32)

define internal i1 @start_thread(ptr %function) nounwind {
    %identifier = call i32 @PyThread_start_new_thread(ptr %function, ptr null)
    %has_started = icmp ne i32 %identifier, -1
    ret i1 %has_started
}

define internal void @rest(i64 %milliseconds) nounwind {
    %short = trunc i64 %milliseconds to i32
    call void @Sleep(i32 %short)
    ret void
}

; Windows maps each large allocation by itself, and `free` unmaps it.
define internal void @discard_pages(ptr %block, i64 %bytes) nounwind {
    ret void
}
