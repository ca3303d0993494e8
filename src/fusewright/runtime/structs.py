"""Where the objects of CPython and NumPy keep the fields that native code reads, in bytes."""

_HEAD = object.__basicsize__

TYPE = _HEAD - 8
VALUE = _HEAD  # Of a float, a complex number or a scalar of NumPy's.
CELL_CONTENTS = CAPSULE_POINTER = _HEAD

INT_TAG, INT_DIGITS = _HEAD, _HEAD + 8

LENGTH = _HEAD  # Of a list, a tuple, a dict, a string, a deque or bytes.
SET_LENGTH = _HEAD + 8

# The first two hold the items themselves, and the others their address.
TUPLE_ITEMS, BYTES_ITEMS = tuple.__basicsize__, bytes.__basicsize__ - 1
LIST_ITEMS, BYTEARRAY_ITEMS = _HEAD + 8, _HEAD + 24

METHOD_FUNCTION, METHOD_SELF = _HEAD, _HEAD + 8

# A definition is the address of a `PyMethodDef`.
BUILTIN_DEFINITION, BUILTIN_SELF = _HEAD, _HEAD + 8
DESCRIPTOR_DEFINITION = _HEAD + 24

ARRAY_DATA, ARRAY_RANK, ARRAY_SHAPE, ARRAY_STRIDES = _HEAD, _HEAD + 8, _HEAD + 16, _HEAD + 24
ARRAY_DTYPE, ARRAY_FLAGS = _HEAD + 40, _HEAD + 48
DTYPE_TYPE, DTYPE_BYTE_ORDER = _HEAD, _HEAD + 10

BITGEN_STATE, BITGEN_NEXT_DOUBLE = 0, 24
