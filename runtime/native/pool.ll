; The thread pool.
;
; A job is cut into pieces, and each thread is dealt a contiguous share of them, so that kernels
; over the same data meet it again in the same core's cache. A thread takes pieces from the front of
; its own share, and then from the back of the others'. Taking is one compare-and-swap, and a job
; ends when its last piece does: nobody waits for a worker that is asleep or has lost its core.

; Each group of fields has its own pair of cache lines, which processors fetch together.
%Pool = type {
  ptr, ptr, i64, i64, [12 x i64], ; 0-3: the job's task, closure, count and number of pieces
  i64, [15 x i64],                ; 5: how many pieces are unfinished
  i64, [15 x i64],                ; 7: 1 while a caller has the pool
  i64, i64, i64, [13 x i64],      ; 9-11: the threads; 1 once they run; 1 if any sleeps
  [16 x i64], [16 x i64],         ; 13, 14: the mutex and the condition that they sleep on
  [0 x %Share]                    ; 15: the caller's share, then the workers'
}
%Share = type {
  i64,                            ; the pieces left: the first, and in the high half their end
  ptr, i64, [13 x i64]            ; the pool, and the thread's number
}

declare ptr @aligned_alloc(i64, i64)
declare i32 @pthread_attr_init(ptr)
declare i32 @pthread_attr_setstacksize(ptr, i64)
declare i32 @pthread_attr_destroy(ptr)
declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_broadcast(ptr)
declare i32 @sched_yield()

; A pool for `threads` threads, the caller among them. It lives as long as the process.
define ptr @xhlo_pool_create(i64 %threads) {
  %end = getelementptr %Pool, ptr null, i64 0, i32 15, i64 %threads
  %bytes = ptrtoint ptr %end to i64
  %pool = call ptr @aligned_alloc(i64 128, i64 %bytes)
  call void @xhlo_pool_reset(ptr %pool, i64 %threads)
  ret ptr %pool
}

; Forgets the workers, as the child of a fork must. The next job starts new ones.
define void @xhlo_pool_reset(ptr %pool, i64 %threads) {
  %end = getelementptr %Pool, ptr null, i64 0, i32 15, i64 %threads
  %bytes = ptrtoint ptr %end to i64
  call void @llvm.memset.p0.i64(ptr %pool, i8 0, i64 %bytes, i1 false)
  %threads.at = getelementptr %Pool, ptr %pool, i64 0, i32 9
  store i64 %threads, ptr %threads.at
  %mutex = getelementptr %Pool, ptr %pool, i64 0, i32 13
  %condition = getelementptr %Pool, ptr %pool, i64 0, i32 14
  call i32 @pthread_mutex_init(ptr %mutex, ptr null)
  call i32 @pthread_cond_init(ptr %condition, ptr null)
  ret void
}

; Runs task(closure, begin, end) on ranges that cover [0, count). Only the caller can hear Ctrl-C,
; so it goes on listening while it waits for workers, if it is given a context.
define void @xhlo_parallel_for(ptr %pool, ptr %task, ptr %closure, i64 %count, ptr %polled) {
entry:
  %threads.at = getelementptr %Pool, ptr %pool, i64 0, i32 9
  %threads = load i64, ptr %threads.at
  %useful = call i64 @llvm.smin.i64(i64 %threads, i64 %count)
  %can_share = icmp sgt i64 %useful, 1
  br i1 %can_share, label %acquire, label %alone

acquire:
  ; A second caller does not queue for the pool: it brings a core of its own.
  %taken.at = getelementptr %Pool, ptr %pool, i64 0, i32 7
  %taken = atomicrmw xchg ptr %taken.at, i64 1 acquire
  %is_ours = icmp eq i64 %taken, 0
  br i1 %is_ours, label %fork, label %alone

alone:
  call void %task(ptr %closure, i64 0, i64 %count)
  ret void

fork:
  ; With 16 pieces a thread, the last to finish is at most about 6% late.
  %most = mul i64 %useful, 16
  %pieces = call i64 @llvm.smin.i64(i64 %most, i64 %count)
  %closure.at = getelementptr %Pool, ptr %pool, i64 0, i32 1
  %count.at = getelementptr %Pool, ptr %pool, i64 0, i32 2
  %pieces.at = getelementptr %Pool, ptr %pool, i64 0, i32 3
  %unfinished.at = getelementptr %Pool, ptr %pool, i64 0, i32 5
  store ptr %task, ptr %pool
  store ptr %closure, ptr %closure.at
  store i64 %count, ptr %count.at
  store i64 %pieces, ptr %pieces.at
  store atomic i64 %pieces, ptr %unfinished.at monotonic, align 8
  call void @deal(ptr %pool, i64 %pieces, i64 %useful)
  call void @rouse(ptr %pool)
  call void @work(ptr %pool, i64 0)
  br label %join

join:
  %spins = phi i64 [0, %fork], [%more_spins, %wait]
  %unfinished = load atomic i64, ptr %unfinished.at acquire, align 8
  %is_finished = icmp eq i64 %unfinished, 0
  br i1 %is_finished, label %release, label %wait

wait:
  call void @poll_context(ptr %polled)
  %more_spins = call i64 @spin(i64 %spins)
  br label %join

release:
  store atomic i64 0, ptr %taken.at release, align 8
  ret void
}

define internal void @deal(ptr %pool, i64 %pieces, i64 %threads) {
entry:
  br label %each

each:
  %thread = phi i64 [0, %entry], [%next, %each]
  %first = phi i64 [0, %entry], [%end, %each]
  %next = add i64 %thread, 1
  %scaled = mul i64 %pieces, %next
  %end = udiv i64 %scaled, %threads
  %high = shl i64 %end, 32
  %left = or i64 %high, %first
  %share = getelementptr %Pool, ptr %pool, i64 0, i32 15, i64 %thread
  store atomic i64 %left, ptr %share release, align 8
  %is_last = icmp eq i64 %next, %threads
  br i1 %is_last, label %done, label %each

done:
  ret void
}

; Empties the share of `thread`, and then those of the others.
define internal void @work(ptr %pool, i64 %thread) {
entry:
  %threads.at = getelementptr %Pool, ptr %pool, i64 0, i32 9
  %unfinished.at = getelementptr %Pool, ptr %pool, i64 0, i32 5
  %threads = load i64, ptr %threads.at
  br label %each

each:
  %step = phi i64 [0, %entry], [%next, %advance]
  %unwrapped = add i64 %thread, %step
  %owner = urem i64 %unwrapped, %threads
  %share = getelementptr %Pool, ptr %pool, i64 0, i32 15, i64 %owner
  %is_own = icmp eq i64 %step, 0
  %finished = call i64 @drain(ptr %pool, ptr %share, i1 %is_own)
  %found_work = icmp ne i64 %finished, 0
  br i1 %found_work, label %report, label %advance

report:
  %unfinished = atomicrmw sub ptr %unfinished.at, i64 %finished release
  %ends_job = icmp eq i64 %unfinished, %finished
  br i1 %ends_job, label %done, label %advance

advance:
  %next = add i64 %step, 1
  %is_last = icmp eq i64 %next, %threads
  br i1 %is_last, label %done, label %each

done:
  ret void
}

; Takes and runs half of what is left of a share, until nothing is. Returns how many pieces it ran.
define internal i64 @drain(ptr %pool, ptr %share, i1 %from_front) {
entry:
  br label %look

look:
  %finished = phi i64 [0, %entry], [%finished, %take], [%more_finished, %run]
  %left = load atomic i64, ptr %share monotonic, align 8
  %is_empty = icmp eq i64 %left, 0
  br i1 %is_empty, label %done, label %take

take:
  %first = and i64 %left, u0xffffffff
  %end = lshr i64 %left, 32
  %size = sub i64 %end, %first
  %kept = lshr i64 %size, 1
  %taken = sub i64 %size, %kept
  %taken_high = shl i64 %taken, 32
  %without_front = add i64 %left, %taken
  %without_back = sub i64 %left, %taken_high
  %without = select i1 %from_front, i64 %without_front, i64 %without_back
  %takes_all = icmp eq i64 %kept, 0
  %rest = select i1 %takes_all, i64 0, i64 %without
  %exchange = cmpxchg ptr %share, i64 %left, i64 %rest acquire monotonic
  %is_ours = extractvalue {i64, i1} %exchange, 1
  br i1 %is_ours, label %run, label %look

run:
  %back = sub i64 %end, %taken
  %from = select i1 %from_front, i64 %first, i64 %back
  %to = add i64 %from, %taken
  call void @run_pieces(ptr %pool, i64 %from, i64 %to)
  %more_finished = add i64 %finished, %taken
  br label %look

done:
  ret i64 %finished
}

; The job is read only now: having taken pieces of it, we know that it is still the current one.
define internal void @run_pieces(ptr %pool, i64 %from, i64 %to) {
  %closure.at = getelementptr %Pool, ptr %pool, i64 0, i32 1
  %count.at = getelementptr %Pool, ptr %pool, i64 0, i32 2
  %pieces.at = getelementptr %Pool, ptr %pool, i64 0, i32 3
  %task = load ptr, ptr %pool
  %closure = load ptr, ptr %closure.at
  %count = load i64, ptr %count.at
  %pieces = load i64, ptr %pieces.at
  %from_scaled = mul i64 %from, %count
  %to_scaled = mul i64 %to, %count
  %begin = udiv i64 %from_scaled, %pieces
  %end = udiv i64 %to_scaled, %pieces
  call void %task(ptr %closure, i64 %begin, i64 %end)
  ret void
}

; One turn of a waiting loop. Now and then it offers the core to a thread that has work to do.
define internal i64 @spin(i64 %spins) {
entry:
  call void @relax()
  %next = add i64 %spins, 1
  %phase = urem i64 %next, 256
  %is_due = icmp eq i64 %phase, 0
  br i1 %is_due, label %yield, label %done

yield:
  call i32 @sched_yield()
  br label %done

done:
  ret i64 %next
}

define internal ptr @worker(ptr %share) {
entry:
  call i64 @enter_default_float_mode()
  %pool.at = getelementptr %Share, ptr %share, i64 0, i32 1
  %thread.at = getelementptr %Share, ptr %share, i64 0, i32 2
  %pool = load ptr, ptr %pool.at
  %thread = load i64, ptr %thread.at
  br label %look

look:
  %spins = phi i64 [0, %entry], [0, %work], [%more_spins, %wait], [0, %sleep]
  %left = load atomic i64, ptr %share monotonic, align 8
  %is_empty = icmp eq i64 %left, 0
  br i1 %is_empty, label %wait, label %work

work:
  call void @work(ptr %pool, i64 %thread)
  br label %look

wait:
  ; A few hundred microseconds: enough to bridge the gaps between kernels, and between calls.
  %more_spins = call i64 @spin(i64 %spins)
  %is_idle = icmp eq i64 %more_spins, 8192
  br i1 %is_idle, label %sleep, label %look

sleep:
  call void @doze(ptr %pool, ptr %share)
  br label %look
}

; Either this sees the new share, or `rouse` sees that someone sleeps: each writes before it reads.
define internal void @doze(ptr %pool, ptr %share) {
entry:
  %asleep.at = getelementptr %Pool, ptr %pool, i64 0, i32 11
  %mutex = getelementptr %Pool, ptr %pool, i64 0, i32 13
  %condition = getelementptr %Pool, ptr %pool, i64 0, i32 14
  call i32 @pthread_mutex_lock(ptr %mutex)
  store atomic i64 1, ptr %asleep.at monotonic, align 8
  fence seq_cst
  %left = load atomic i64, ptr %share monotonic, align 8
  %is_empty = icmp eq i64 %left, 0
  br i1 %is_empty, label %wait, label %done

wait:
  call i32 @pthread_cond_wait(ptr %condition, ptr %mutex)
  br label %done

done:
  call i32 @pthread_mutex_unlock(ptr %mutex)
  ret void
}

; Starts the workers for the first job, and wakes those that sleep for any other.
define internal void @rouse(ptr %pool) {
entry:
  %started.at = getelementptr %Pool, ptr %pool, i64 0, i32 10
  %asleep.at = getelementptr %Pool, ptr %pool, i64 0, i32 11
  %started = load i64, ptr %started.at
  %is_first = icmp eq i64 %started, 0
  br i1 %is_first, label %start, label %look

start:
  store i64 1, ptr %started.at
  call void @start_workers(ptr %pool)
  ret void

look:
  fence seq_cst
  %asleep = load atomic i64, ptr %asleep.at monotonic, align 8
  %all_awake = icmp eq i64 %asleep, 0
  br i1 %all_awake, label %done, label %wake

wake:
  %mutex = getelementptr %Pool, ptr %pool, i64 0, i32 13
  %condition = getelementptr %Pool, ptr %pool, i64 0, i32 14
  call i32 @pthread_mutex_lock(ptr %mutex)
  store atomic i64 0, ptr %asleep.at monotonic, align 8
  call i32 @pthread_mutex_unlock(ptr %mutex)
  call i32 @pthread_cond_broadcast(ptr %condition)
  br label %done

done:
  ret void
}

; If the system refuses a thread, the others take its share.
define internal void @start_workers(ptr %pool) {
entry:
  %attributes = alloca [16 x i64]
  %handle = alloca ptr
  call i32 @pthread_attr_init(ptr %attributes)
  call i32 @pthread_attr_setstacksize(ptr %attributes, i64 u0x800000)
  %threads.at = getelementptr %Pool, ptr %pool, i64 0, i32 9
  %threads = load i64, ptr %threads.at
  br label %each

each:
  %thread = phi i64 [1, %entry], [%next, %each]
  %share = getelementptr %Pool, ptr %pool, i64 0, i32 15, i64 %thread
  %pool.at = getelementptr %Share, ptr %share, i64 0, i32 1
  %thread.at = getelementptr %Share, ptr %share, i64 0, i32 2
  store ptr %pool, ptr %pool.at
  store i64 %thread, ptr %thread.at
  call i32 @pthread_create(ptr %handle, ptr %attributes, ptr @worker, ptr %share)
  %next = add i64 %thread, 1
  %is_last = icmp eq i64 %next, %threads
  br i1 %is_last, label %done, label %each

done:
  call i32 @pthread_attr_destroy(ptr %attributes)
  ret void
}
