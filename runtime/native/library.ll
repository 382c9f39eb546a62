; What a library made by hlo-compile has in place of Python: one pool for all its calls.

@pool = internal global ptr null
@pool_once = internal global [2 x i64] zeroinitializer
@pool_threads = internal global i64 0
@threads_variable = private constant [17 x i8] c"XHLO_NUM_THREADS\00"

declare i64 @xhlo_core_limit(i64)
declare ptr @getenv(ptr)
declare i64 @atol(ptr)
declare i32 @sched_getaffinity(i32, i64, ptr)
declare i32 @pthread_once(ptr, ptr)
declare i32 @pthread_atfork(ptr, ptr, ptr)

; Calls `main`, the compiled function, with a context made of `constants` and `externs`.
define internal i32 @enter(
    ptr %main, ptr %arguments, ptr %results, ptr %arena, ptr %constants, ptr %externs) {
  call i32 @pthread_once(ptr @pool_once, ptr @create_pool)
  %pool = load ptr, ptr @pool
  %with_threads = insertvalue [7 x ptr] zeroinitializer, ptr @xhlo_parallel_for, 1
  %with_pool = insertvalue [7 x ptr] %with_threads, ptr %pool, 2
  %with_constants = insertvalue [7 x ptr] %with_pool, ptr %constants, 3
  %fields = insertvalue [7 x ptr] %with_constants, ptr %externs, 4
  %context = alloca [7 x ptr]
  store [7 x ptr] %fields, ptr %context
  %mode = call i64 @enter_default_float_mode()
  %status = call i32 %main(ptr %arguments, ptr %results, ptr %arena, ptr %context) noinline
  call void @set_float_mode(i64 %mode)
  ret i32 %status
}

; Signals are the program's own business.
define internal void @poll_context(ptr %context) {
  ret void
}

define internal void @create_pool() {
  %wanted = call i64 @thread_count()
  %some = call i64 @llvm.smax.i64(i64 %wanted, i64 1)
  %threads = call i64 @llvm.smin.i64(i64 %some, i64 1024)
  %pool = call ptr @xhlo_pool_create(i64 %threads)
  store i64 %threads, ptr @pool_threads
  store ptr %pool, ptr @pool
  call i32 @pthread_atfork(ptr null, ptr null, ptr @reset_pool)
  ret void
}

define internal void @reset_pool() {
  %pool = load ptr, ptr @pool
  %threads = load i64, ptr @pool_threads
  call void @xhlo_pool_reset(ptr %pool, i64 %threads)
  ret void
}

; XHLO_NUM_THREADS, or else the cores that this process may use.
define internal i64 @thread_count() {
entry:
  %mask = alloca i1024
  %text = call ptr @getenv(ptr @threads_variable)
  %is_set = icmp ne ptr %text, null
  br i1 %is_set, label %read, label %count

read:
  %asked = call i64 @atol(ptr %text)
  %is_number = icmp sgt i64 %asked, 0
  br i1 %is_number, label %done, label %count

done:
  ret i64 %asked

count:
  store i1024 0, ptr %mask
  call i32 @sched_getaffinity(i32 0, i64 128, ptr %mask)
  %cores = load i1024, ptr %mask
  %ones = call i1024 @llvm.ctpop.i1024(i1024 %cores)
  %narrow = trunc i1024 %ones to i64
  %allowed = call i64 @xhlo_core_limit(i64 %narrow)
  ret i64 %allowed
}
