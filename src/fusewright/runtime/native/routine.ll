; The interpreter of routines, which `routine.py` makes. It also fills in the names that start with
; a dollar sign.
;
; A routine is a builtin whose `self` is a tuple: its code, and then its constants. The code is a
; %Header and some instructions. An operand is the number of a register, or if negative, minus the
; position of a constant. Registers own their objects, and start out null but for the arguments.

%Header = type {
    i64,  ; 0: parameters
    i64,  ; 1: registers
    i64   ; 2: the most operands that an instruction has, and at least 3
}
; The operands follow an instruction. A jump is in bytes from the start of the code.
%Instruction = type {
    ptr,  ; 0: a function of (a, b, c, all the operands, number): it returns a new object, or null
    i64,  ; 1: that number
    i64,  ; 2: the register for the result, or -1 to return it
    i64,  ; 3: where to go if the function raises, or 0 to raise
    i64,  ; 4: where to go unless the result is the expected object, or 0 if none is expected
    i64,  ; 5: the operand that is expected
    i64   ; 6: operands
}

; CPython's PyMethodDef. 128 is METH_FASTCALL, and 3 is METH_VARARGS | METH_KEYWORDS.
@positional = global { ptr, ptr, i32, ptr } { ptr @name, ptr @run, i32 128, ptr null }
@variadic = global { ptr, ptr, i32, ptr } { ptr @name, ptr @run_variadic, i32 3, ptr null }
@name = private constant [8 x i8] c"routine\00"
@bad_count = private constant [28 x i8] c"expected exactly %zd values\00"

@no_keywords = external global i8
@PyExc_TypeError = external global ptr
declare ptr @PyBool_FromLong(i64)
declare i32 @PyErr_ExceptionMatches(ptr)
declare void @PyErr_Fetch(ptr, ptr, ptr)
declare ptr @PyErr_Format(ptr, ptr, ...)
declare ptr @PyErr_NoMemory()
declare void @PyErr_NormalizeException(ptr, ptr, ptr)
declare i32 @PyException_SetTraceback(ptr, ptr)
declare ptr @PyList_New(i64)
declare i32 @PyList_SetItem(ptr, i64, ptr)
declare ptr @PyMem_Calloc(i64, i64)
declare void @PyMem_Free(ptr)
declare i32 @PyObject_IsTrue(ptr)
declare ptr @PyObject_Vectorcall(ptr, ptr, i64, ptr)
declare ptr @PySequence_Tuple(ptr)
declare ptr @PyTuple_GetItem(ptr, i64)
declare ptr @PyTuple_New(i64)
declare i32 @PyTuple_SetItem(ptr, i64, ptr)
declare i64 @PyTuple_Size(ptr)
declare void @Py_DecRef(ptr)
declare ptr @Py_NewRef(ptr)

define internal ptr @run_variadic(ptr %self, ptr %args, ptr %kwargs) nounwind {
    %both = alloca [2 x ptr]
    %has_none = icmp eq ptr %kwargs, null
    %keywords = select i1 %has_none, ptr @no_keywords, ptr %kwargs
    %second = getelementptr ptr, ptr %both, i64 1
    store ptr %args, ptr %both
    store ptr %keywords, ptr %second
    %result = call ptr @run(ptr %self, ptr %both, i64 2)
    ret ptr %result
}

define internal ptr @run(ptr %self, ptr %arguments, i64 %argument_count) nounwind {
entry:
    %constants = getelementptr i8, ptr %self, i64 $tuple_items
    %code_object = load ptr, ptr %constants
    %code = getelementptr i8, ptr %code_object, i64 $bytes_data
    %header = load %Header, ptr %code
    %parameter_count = extractvalue %Header %header, 0
    %register_count = extractvalue %Header %header, 1
    %most_operands = extractvalue %Header %header, 2
    %count_is_right = icmp eq i64 %argument_count, %parameter_count
    br i1 %count_is_right, label %allocate, label %type_error

allocate:
    %words = add i64 %register_count, %most_operands
    %registers = call ptr @PyMem_Calloc(i64 %words, i64 8)
    %no_memory = icmp eq ptr %registers, null
    br i1 %no_memory, label %memory_error, label %take

take:
    %taken = phi i64 [ 0, %allocate ], [ %next_taken, %take_one ]
    %all_taken = icmp eq i64 %taken, %argument_count
    br i1 %all_taken, label %execute, label %take_one

take_one:
    %argument_at = getelementptr ptr, ptr %arguments, i64 %taken
    %argument = load ptr, ptr %argument_at
    %owned = call ptr @Py_NewRef(ptr %argument)
    %parameter_at = getelementptr ptr, ptr %registers, i64 %taken
    store ptr %owned, ptr %parameter_at
    %next_taken = add i64 %taken, 1
    br label %take

execute:
    %operands = getelementptr ptr, ptr %registers, i64 %register_count
    %result = call ptr @execute(ptr %code, ptr %constants, ptr %registers, ptr %operands)
    br label %release

release:
    %released = phi i64 [ 0, %execute ], [ %next_released, %release ]
    %register_at = getelementptr ptr, ptr %registers, i64 %released
    %object = load ptr, ptr %register_at
    call void @Py_DecRef(ptr %object)
    %next_released = add i64 %released, 1
    %more = icmp slt i64 %next_released, %register_count
    br i1 %more, label %release, label %done

done:
    call void @PyMem_Free(ptr %registers)
    ret ptr %result

type_error:
    %refusal = call ptr @refuse_count(i64 %parameter_count)
    ret ptr %refusal

memory_error:
    %failure = call ptr @PyErr_NoMemory()
    ret ptr %failure
}

define internal ptr @execute(ptr %code, ptr %constants, ptr %registers, ptr %operands) nounwind {
entry:
    %first = getelementptr %Header, ptr %code, i64 1
    %b_at = getelementptr ptr, ptr %operands, i64 1
    %c_at = getelementptr ptr, ptr %operands, i64 2
    br label %decode

decode:
    %at = phi ptr [ %first, %entry ], [ %next, %keep ], [ %next, %test ], [ %target, %jump ]
    %count_at = getelementptr %Instruction, ptr %at, i64 0, i32 6
    %count = load i64, ptr %count_at
    %numbers = getelementptr %Instruction, ptr %at, i64 1
    %next = getelementptr i64, ptr %numbers, i64 %count
    br label %gather

gather:
    %index = phi i64 [ 0, %decode ], [ %following, %gather_one ]
    %all_gathered = icmp eq i64 %index, %count
    br i1 %all_gathered, label %apply, label %gather_one

gather_one:
    %number_at = getelementptr i64, ptr %numbers, i64 %index
    %operand = call ptr @operand(ptr %number_at, ptr %constants, ptr %registers)
    %operand_at = getelementptr ptr, ptr %operands, i64 %index
    store ptr %operand, ptr %operand_at
    %following = add i64 %index, 1
    br label %gather

apply:
    %function = load ptr, ptr %at
    %immediate_at = getelementptr %Instruction, ptr %at, i64 0, i32 1
    %register_number_at = getelementptr %Instruction, ptr %at, i64 0, i32 2
    %on_error_at = getelementptr %Instruction, ptr %at, i64 0, i32 3
    %otherwise_at = getelementptr %Instruction, ptr %at, i64 0, i32 4
    %immediate = load i64, ptr %immediate_at
    %a = load ptr, ptr %operands
    %b = load ptr, ptr %b_at
    %c = load ptr, ptr %c_at
    %result = call ptr %function(ptr %a, ptr %b, ptr %c, ptr %operands, i64 %immediate)
    %has_raised = icmp eq ptr %result, null
    br i1 %has_raised, label %raised, label %returned

raised:
    %on_error = load i64, ptr %on_error_at
    %is_caught = icmp ne i64 %on_error, 0
    br i1 %is_caught, label %jump, label %done

returned:
    %register_number = load i64, ptr %register_number_at
    %is_last = icmp slt i64 %register_number, 0
    br i1 %is_last, label %done, label %keep

keep:
    %register = getelementptr ptr, ptr %registers, i64 %register_number
    %old = load ptr, ptr %register
    store ptr %result, ptr %register
    call void @Py_DecRef(ptr %old)
    %otherwise = load i64, ptr %otherwise_at
    %is_test = icmp ne i64 %otherwise, 0
    br i1 %is_test, label %test, label %decode

test:
    %expected_at = getelementptr %Instruction, ptr %at, i64 0, i32 5
    %expected = call ptr @operand(ptr %expected_at, ptr %constants, ptr %registers)
    %holds = icmp eq ptr %result, %expected
    br i1 %holds, label %decode, label %jump

jump:
    %offset = phi i64 [ %on_error, %raised ], [ %otherwise, %test ]
    %target = getelementptr i8, ptr %code, i64 %offset
    br label %decode

done:
    ret ptr %result
}

define internal ptr @operand(ptr %number_at, ptr %constants, ptr %registers) alwaysinline nounwind {
    %number = load i64, ptr %number_at
    %is_constant = icmp slt i64 %number, 0
    %table = select i1 %is_constant, ptr %constants, ptr %registers
    %position = call i64 @llvm.abs.i64(i64 %number, i1 false)
    %object_at = getelementptr ptr, ptr %table, i64 %position
    %object = load ptr, ptr %object_at
    ret ptr %object
}

define internal ptr @refuse_count(i64 %count) nounwind {
    %exception = load ptr, ptr @PyExc_TypeError
    %null = call ptr (ptr, ptr, ...) @PyErr_Format(ptr %exception, ptr @bad_count, i64 %count)
    ret ptr %null
}

; The functions of instructions, besides those of CPython's own that fit.

; The first operand, called with the others.
define ptr @call(ptr %callee, ptr %b, ptr %c, ptr %operands, i64 %count) nounwind {
    %arguments = getelementptr ptr, ptr %operands, i64 1
    %given = sub i64 %count, 1
    %result = call ptr @PyObject_Vectorcall(ptr %callee, ptr %arguments, i64 %given, ptr null)
    ret ptr %result
}

define ptr @tuple(ptr %a, ptr %b, ptr %c, ptr %operands, i64 %count) nounwind {
    %empty = call ptr @PyTuple_New(i64 %count)
    %full = call ptr @fill(ptr %empty, ptr @PyTuple_SetItem, ptr %operands, i64 %count)
    ret ptr %full
}

define ptr @list(ptr %a, ptr %b, ptr %c, ptr %operands, i64 %count) nounwind {
    %empty = call ptr @PyList_New(i64 %count)
    %full = call ptr @fill(ptr %empty, ptr @PyList_SetItem, ptr %operands, i64 %count)
    ret ptr %full
}

define internal ptr @fill(ptr %container, ptr %set_item, ptr %items, i64 %count) nounwind {
entry:
    %has_failed = icmp eq ptr %container, null
    br i1 %has_failed, label %done, label %next

next:
    %index = phi i64 [ 0, %entry ], [ %following, %put ]
    %is_full = icmp eq i64 %index, %count
    br i1 %is_full, label %done, label %put

put:
    %item_at = getelementptr ptr, ptr %items, i64 %index
    %item = load ptr, ptr %item_at
    %owned = call ptr @Py_NewRef(ptr %item)
    call i32 %set_item(ptr %container, i64 %index, ptr %owned)
    %following = add i64 %index, 1
    br label %next

done:
    ret ptr %container
}

; The items of an iterable as a tuple, which must be so long.
define ptr @unpack(ptr %iterable, ptr %b, ptr %c, ptr %operands, i64 %length) nounwind {
entry:
    %items = call ptr @PySequence_Tuple(ptr %iterable)
    %has_failed = icmp eq ptr %items, null
    br i1 %has_failed, label %done, label %measure

measure:
    %actual = call i64 @PyTuple_Size(ptr %items)
    %fits = icmp eq i64 %actual, %length
    br i1 %fits, label %done, label %refuse

refuse:
    call void @Py_DecRef(ptr %items)
    %null = call ptr @refuse_count(i64 %length)
    ret ptr %null

done:
    ret ptr %items
}

define ptr @item(ptr %items, ptr %b, ptr %c, ptr %operands, i64 %position) nounwind {
    %item = call ptr @PyTuple_GetItem(ptr %items, i64 %position)
    %owned = call ptr @Py_NewRef(ptr %item)
    ret ptr %owned
}

define ptr @truth(ptr %object) nounwind {
entry:
    %answer = call i32 @PyObject_IsTrue(ptr %object)
    %has_raised = icmp slt i32 %answer, 0
    br i1 %has_raised, label %raised, label %done

done:
    %number = zext i32 %answer to i64
    %result = call ptr @PyBool_FromLong(i64 %number)
    ret ptr %result

raised:
    ret ptr null
}

; Clear the exception and return it, if it is of this class. Otherwise it stays raised.
define ptr @catch(ptr %class) nounwind {
entry:
    %class_at = alloca ptr
    %error_at = alloca ptr
    %traceback_at = alloca ptr
    %answer = call i32 @PyErr_ExceptionMatches(ptr %class)
    %matches = icmp ne i32 %answer, 0
    br i1 %matches, label %clear, label %leave

clear:
    call void @PyErr_Fetch(ptr %class_at, ptr %error_at, ptr %traceback_at)
    call void @PyErr_NormalizeException(ptr %class_at, ptr %error_at, ptr %traceback_at)
    %raised_class = load ptr, ptr %class_at
    %error = load ptr, ptr %error_at
    %traceback = load ptr, ptr %traceback_at
    %has_traceback = icmp ne ptr %traceback, null
    br i1 %has_traceback, label %attach, label %caught

attach:
    call i32 @PyException_SetTraceback(ptr %error, ptr %traceback)
    br label %caught

caught:
    call void @Py_DecRef(ptr %raised_class)
    call void @Py_DecRef(ptr %traceback)
    ret ptr %error

leave:
    ret ptr null
}
