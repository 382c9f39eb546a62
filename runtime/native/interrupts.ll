; Ctrl-C. Python's handler only leaves a note for the interpreter, which does not run while compiled
; code does. So for the length of a call that has loops, ours stands in front of it and raises the
; context's flag. The next loop to see the flag lets Python run its handler, which decides.
; The flag is 1 while that has yet to happen, and 2 or more once the handler has raised.

%SignalAction = type { ptr, [31 x i64] } ; struct sigaction starts with the handler

@listener = internal global ptr null ; the context of the main thread's innermost call
@our_action = internal constant %SignalAction { ptr @on_interrupt, [31 x i64] zeroinitializer }
@their_action = internal global %SignalAction zeroinitializer

declare i32 @sigaction(i32, ptr, ptr)
declare i32 @sigrelse(i32)
declare i32 @raise(i32)
declare ptr @PyGILState_GetThisThreadState()
declare i32 @PyGILState_Ensure()
declare void @PyGILState_Release(i32)
declare i32 @PyErr_CheckSignals()

define internal void @on_interrupt(i32 %signal) {
entry:
  call i32 @sigaction(i32 %signal, ptr @their_action, ptr null)
  ; Unblocked, the signal reaches their handler at once. If this is not the main thread, a loop could
  ; otherwise see the flag before Python has its note, find nothing to do, and go on.
  call i32 @sigrelse(i32 %signal)
  call i32 @raise(i32 %signal)
  %context = load atomic ptr, ptr @listener seq_cst, align 8
  %is_listening = icmp ne ptr %context, null
  br i1 %is_listening, label %tell, label %done

tell:
  atomicrmw or ptr %context, i64 1 seq_cst
  br label %done

done:
  ret void
}

; Makes `context` the one that hears of Ctrl-C, or none if it is null. Returns the one before.
define internal ptr @listen(ptr %context) {
entry:
  %found = alloca %SignalAction
  %before = atomicrmw xchg ptr @listener, ptr %context seq_cst
  ; Ours may fire before we have had the time to note what it replaced, so start with a look.
  %known = load ptr, ptr @their_action
  %is_first = icmp eq ptr %known, null
  br i1 %is_first, label %look, label %switch

look:
  call i32 @sigaction(i32 2, ptr null, ptr @their_action) ; SIGINT
  br label %switch

switch:
  %is_leaving = icmp eq ptr %context, null
  %action = select i1 %is_leaving, ptr @their_action, ptr @our_action
  call i32 @sigaction(i32 2, ptr %action, ptr %found)
  %handler = load ptr, ptr %found
  %was_ours = icmp eq ptr %handler, @on_interrupt
  br i1 %was_ours, label %done, label %remember

remember:
  call void @llvm.memcpy.p0.p0.i64(ptr @their_action, ptr %found, i64 256, i1 false)
  br i1 %is_leaving, label %put_back, label %done

put_back:
  ; Python code that ran during the call has set a new handler, which has to stay.
  call i32 @sigaction(i32 2, ptr %found, ptr null)
  br label %done

done:
  ret ptr %before
}

; The context's `should_stop`. If Python's handler raises, the exception stays set for the call.
; A worker, which Python does not know, goes on until the caller has decided.
define i32 @xhlo_should_stop(ptr %context) {
entry:
  %flag = load atomic i64, ptr %context seq_cst, align 8
  %thread = call ptr @PyGILState_GetThisThreadState()
  %is_caller = icmp ne ptr %thread, null
  %is_undecided = icmp eq i64 %flag, 1
  %may_ask = and i1 %is_caller, %is_undecided
  br i1 %may_ask, label %ask, label %answer

ask:
  store atomic i64 0, ptr %context seq_cst, align 8
  call ptr @listen(ptr %context)
  %gil = call i32 @PyGILState_Ensure()
  %raised = call i32 @PyErr_CheckSignals() ; 0 or -1
  call void @PyGILState_Release(i32 %gil)
  %wide = sext i32 %raised to i64
  %decision = and i64 %wide, 2
  atomicrmw or ptr %context, i64 %decision seq_cst
  ret i32 %raised

answer:
  %has_raised = icmp uge i64 %flag, 2
  %stop = zext i1 %has_raised to i32
  ret i32 %stop
}

define internal void @poll_context(ptr %context) {
entry:
  %is_given = icmp ne ptr %context, null
  br i1 %is_given, label %poll, label %done

poll:
  call i32 @xhlo_should_stop(ptr %context)
  br label %done

done:
  ret void
}
