; What `blocks.ll` needs of Linux and macOS. `blocks_windows.ll` defines the same functions.

declare i64 @PyThread_start_new_thread(ptr, ptr)
declare i32 @madvise(ptr, i64, i32)
declare i32 @nanosleep(ptr, ptr)

define internal i1 @start_thread(ptr %function) nounwind {
    %identifier = call i64 @PyThread_start_new_thread(ptr %function, ptr null)
    %has_started = icmp ne i64 %identifier, -1
    ret i1 %has_started
}

define internal void @rest(i64 %milliseconds) nounwind {
    %seconds = udiv i64 %milliseconds, 1000
    %remainder = urem i64 %milliseconds, 1000
    %nanoseconds = mul i64 %remainder, 1000000
    %timespec_at = alloca { i64, i64 }
    %nanoseconds_at = getelementptr i64, ptr %timespec_at, i64 1
    store i64 %seconds, ptr %timespec_at
    store i64 %nanoseconds, ptr %nanoseconds_at
    call i32 @nanosleep(ptr %timespec_at, ptr null)
    ret void
}

; `free` alone keeps the pages that lie amid its heap. No system's pages are above 64 KiB.
define internal void @discard_pages(ptr %block, i64 %bytes) nounwind {
entry:
    %inside = getelementptr i8, ptr %block, i64 65535
    %start = call ptr @llvm.ptrmask.p0.i64(ptr %inside, i64 -65536)
    %spare = call i64 @llvm.usub.sat.i64(i64 %bytes, i64 65535)
    %length = and i64 %spare, -65536
    %is_any = icmp ne i64 %length, 0
    br i1 %is_any, label %discard, label %done

discard:
    call i32 @madvise(ptr %start, i64 %length, i32 4)  ; MADV_DONTNEED
    br label %done

done:
    ret void
}
