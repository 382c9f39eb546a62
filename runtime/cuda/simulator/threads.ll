; Runs a launch: one block at a time, and each thread on a stack of its own until it has to wait.
; A warp runs as far ahead of the others as barriers let it, which is what exposes missing ones.

; The launch, which processor.py sets.
@sim.kernel = global ptr null       ; void (ptr arguments)
@sim.arguments = global ptr null
@sim.block_count = global i64 0
@sim.thread_count = global i64 0
@sim.block_order = global ptr null  ; i64 for each block
@sim.thread_order = global ptr null ; 32 i64 for each warp, of which a short one uses the first
@sim.stacks = global ptr null
@sim.stack_bytes = global i64 0
@sim.ntid.x = global i64 0
@sim.ntid.y = global i64 0
@sim.ntid.z = global i64 0
@sim.nctaid.x = global i64 0
@sim.nctaid.y = global i64 0
@sim.nctaid.z = global i64 0
@sim.is_cancelled = global i64 0

; What is running. A kernel sets the line before anything that may fail or wait.
@sim.block = global i64 0
@sim.thread = global i64 0
@sim.line = global i64 0

; A `Fault` of processor.py, and the other thread that had a part in it.
@sim.fault = global i64 0
@sim.other_thread = global i64 0

; Why each thread stopped: 4 times its line, plus 0 if it can go on, 1 if it waits for its warp,
; 2 if it waits for its block, and 3 if it has returned.
@sim.stops = global [1024 x i64] zeroinitializer
@suspended = internal global [1024 x ptr] zeroinitializer ; null until a thread first waits
@free_stack = internal global ptr null
@scheduler = internal global ptr null
@caller = internal global ptr null

; The clock ticks whenever memory is synchronised, and is never set back.
@now = internal global i64 0
@block_began = internal global i64 0
@barrier_passed = internal global i64 0

define void @sim.run() {
  %stacks = load ptr, ptr @sim.stacks
  %bytes = load i64, ptr @sim.stack_bytes
  %stack = getelementptr i8, ptr %stacks, i64 %bytes
  store i64 0, ptr @sim.fault
  call void @switch(ptr @caller, ptr %stack, ptr @run_grid)
  ret void
}

; Ends the launch, from whichever stack.
define void @sim.end(i64 %fault) noreturn noinline {
  store i64 %fault, ptr @sim.fault
  %caller = load ptr, ptr @caller
  call void @switch(ptr @scheduler, ptr %caller, ptr null)
  unreachable
}

define internal void @run_grid() {
entry:
  %count = load i64, ptr @sim.block_count
  %order = load ptr, ptr @sim.block_order
  br label %each

each:
  %k = phi i64 [0, %entry], [%next, %each]
  %block.at = getelementptr i64, ptr %order, i64 %k
  %block = load i64, ptr %block.at
  store i64 %block, ptr @sim.block
  call void @run_block()
  %next = add i64 %k, 1
  %is_last = icmp eq i64 %next, %count
  br i1 %is_last, label %done, label %each

done:
  call void @sim.end(i64 0)
  unreachable
}

define internal void @run_block() {
entry:
  %count = load i64, ptr @sim.thread_count
  %order = load ptr, ptr @sim.thread_order
  %stacks = load ptr, ptr @sim.stacks
  %stack_bytes = load i64, ptr @sim.stack_bytes
  %first_stack = getelementptr [2 x i8], ptr %stacks, i64 %stack_bytes
  store ptr %first_stack, ptr @free_stack
  %table_bytes = mul i64 %count, 8
  call void @llvm.memset.p0.i64(ptr @suspended, i8 0, i64 %table_bytes, i1 false)
  call void @llvm.memset.p0.i64(ptr @queued, i8 0, i64 %table_bytes, i1 false)
  %began = call i64 @tick()
  store i64 %began, ptr @block_began
  br label %release

release:
  %time = call i64 @tick()
  store i64 %time, ptr @barrier_passed
  br label %each

each:
  %k = phi i64 [0, %release], [%next, %each]
  %lanes = getelementptr i64, ptr %order, i64 %k
  call void @run_warp(ptr %lanes)
  %next = add i64 %k, 32
  %has_more = icmp ult i64 %next, %count
  br i1 %has_more, label %each, label %meet

meet:
  %stop = call i64 @common_stop(i64 0, i64 %count)
  %has_returned = icmp eq i64 %stop, 3
  br i1 %has_returned, label %done, label %release

done:
  ret void
}

; Until the warp waits for its block, or has returned.
define internal void @run_warp(ptr %lanes) {
entry:
  %threads = load i64, ptr @sim.thread_count
  %member = load i64, ptr %lanes
  %first = and i64 %member, -32
  %left = sub i64 %threads, %first
  %count = call i64 @llvm.umin.i64(i64 %left, i64 32)
  %stops = getelementptr i64, ptr @sim.stops, i64 %first
  %stops_bytes = mul i64 %count, 8
  %beyond = shl i64 1, %count
  %present = sub i64 %beyond, 1
  store i64 %present, ptr @present_lanes
  br label %release

release:
  call void @llvm.memset.p0.i64(ptr %stops, i8 0, i64 %stops_bytes, i1 false)
  br label %round

round:
  br label %each

each:
  %k = phi i64 [0, %round], [%next, %each]
  %ready = phi i1 [false, %round], [%any_ready, %each]
  %thread.at = getelementptr i64, ptr %lanes, i64 %k
  %thread = load i64, ptr %thread.at
  %is_ready = call i1 @run_thread(i64 %thread)
  %any_ready = or i1 %ready, %is_ready
  %next = add i64 %k, 1
  %is_last = icmp eq i64 %next, %count
  br i1 %is_last, label %rounded, label %each

rounded:
  br i1 %any_ready, label %round, label %meet

meet:
  %stop = call i64 @common_stop(i64 %first, i64 %count)
  %reason = and i64 %stop, 3
  %waits_for_warp = icmp eq i64 %reason, 1
  br i1 %waits_for_warp, label %exchange, label %done

exchange:
  call void @exchange()
  br label %release

done:
  ret void
}

; Lets the thread go on if it can, and says whether it still can.
define internal i1 @run_thread(i64 %thread) {
entry:
  %stop.at = getelementptr i64, ptr @sim.stops, i64 %thread
  %before = load i64, ptr %stop.at
  %can_run = icmp eq i64 %before, 0
  br i1 %can_run, label %run, label %done

run:
  store i64 %thread, ptr @sim.thread
  %suspended.at = getelementptr ptr, ptr @suspended, i64 %thread
  %suspended = load ptr, ptr %suspended.at
  %free = load ptr, ptr @free_stack
  %is_new = icmp eq ptr %suspended, null
  %stack = select i1 %is_new, ptr %free, ptr %suspended
  %start = select i1 %is_new, ptr @start_thread, ptr null
  call void @switch(ptr @scheduler, ptr %stack, ptr %start)
  br label %done

done:
  %after = load i64, ptr %stop.at
  %is_ready = icmp eq i64 %after, 0
  ret i1 %is_ready
}

define internal void @start_thread() {
  %kernel = load ptr, ptr @sim.kernel
  %arguments = load ptr, ptr @sim.arguments
  call void %kernel(ptr %arguments)
  call void @stop(i64 3)
  unreachable
}

; A thread keeps its stack from the first time that it waits. If it never does, the next reuses it.
define internal void @stop(i64 %stop) {
  %thread = load i64, ptr @sim.thread
  %stop.at = getelementptr i64, ptr @sim.stops, i64 %thread
  store i64 %stop, ptr %stop.at
  %suspended.at = getelementptr ptr, ptr @suspended, i64 %thread
  %suspended = load ptr, ptr %suspended.at
  %is_first = icmp eq ptr %suspended, null
  %will_go_on = icmp ne i64 %stop, 3
  %keeps_stack = and i1 %is_first, %will_go_on
  %stack_bytes = load i64, ptr @sim.stack_bytes
  %taken = select i1 %keeps_stack, i64 %stack_bytes, i64 0
  %free = load ptr, ptr @free_stack
  %still_free = getelementptr i8, ptr %free, i64 %taken
  store ptr %still_free, ptr @free_stack
  %scheduler = load ptr, ptr @scheduler
  call void @switch(ptr %suspended.at, ptr %scheduler, ptr null)
  ret void
}

define internal void @wait(i64 %reason) {
  %line = load i64, ptr @sim.line
  %place = mul i64 %line, 4
  %stop = add i64 %place, %reason
  call void @stop(i64 %stop)
  ret void
}

; Lets the other lanes of the warp come in between, so that a compare-and-swap can fail.
define void @sim.yield() {
  %line = load i64, ptr @sim.line
  call void @stop(i64 0)
  store i64 %line, ptr @sim.line
  ret void
}

define void @sim.barrier() {
  call void @wait(i64 2)
  ret void
}

define internal i64 @tick() {
  %before = load i64, ptr @now
  %after = add i64 %before, 1
  store i64 %after, ptr @now
  ret i64 %after
}

; The stop of `count` threads, which is a fault unless it is the same for all.
define internal i64 @common_stop(i64 %first, i64 %count) {
entry:
  %stops = getelementptr i64, ptr @sim.stops, i64 %first
  %expected = load i64, ptr %stops
  br label %each

each:
  %k = phi i64 [0, %entry], [%next, %agrees]
  %stop.at = getelementptr i64, ptr %stops, i64 %k
  %stop = load i64, ptr %stop.at
  %is_same = icmp eq i64 %stop, %expected
  br i1 %is_same, label %agrees, label %diverges

agrees:
  %next = add i64 %k, 1
  %is_last = icmp eq i64 %next, %count
  br i1 %is_last, label %done, label %each

diverges:
  %other = add i64 %first, %k
  store i64 %first, ptr @sim.thread
  store i64 %other, ptr @sim.other_thread
  call void @sim.end(i64 1) ; DIVERGENT
  unreachable

done:
  ret i64 %expected
}
