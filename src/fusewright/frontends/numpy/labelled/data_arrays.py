"""`xarray.DataArray`, and the `Dataset` that one is taken from. Axes are matched by their names."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import xarray as xr
from xarray.core.options import OPTIONS
from xarray.core.utils import dict_equiv
from xarray.structure.merge import merge_attrs

from fusewright.frontends.numpy.arrays import proxies
from fusewright.frontends.numpy.arrays.holders import Speller
from fusewright.frontends.numpy.arrays.proxies import ArrayProxy
from fusewright.frontends.numpy.guards.guards import tuple_of
from fusewright.frontends.numpy.labelled.labels import Name
from fusewright.frontends.numpy.labelled.objects import Labelled, is_number, shape_of
from fusewright.frontends.numpy.record.trace import Trace

_MISSING = object()


class Origin(NamedTuple):
    """A `DataArray` of the caller's, whose coordinates a result has."""

    expression: str
    owner: str  # The variable of the object that has them. Those of one owner agree.


class DataArrayProxy(Labelled):
    _kind = xr.DataArray
    _overhead = 30.0

    _variable: str | None  # An expression for its `Variable`, unless a kernel computes it.
    _label: str
    _computed: tuple[ArrayProxy, tuple[Hashable, ...], str | None]  # Its data, dims and attrs.
    _name: Name
    _origins: tuple[Origin, ...]
    _is_merged: bool  # Whether xarray would have copied the coordinates.

    @classmethod
    def _of(cls, trace: Trace, name: str, key: str | None = None, variable: str = "") -> Self:
        """With a `key`, it is the `variable` that the object in `name` has under that."""
        real, label = name, trace.guards.labels[name]
        if key is not None:
            real, label = f"{name}[{key!r}]", f"{label}[{key!r}]"
        return cls(
            trace,
            _source=name,
            _real=real,
            _variable=variable or f"{name}.variable",
            _label=label,
            _name=Name(f"{name}.name") if key is None else Name(repr(key), (key,)),
            _origins=(Origin(real, name),),
            _is_merged=False,
        )

    # Its parts.

    def _array(self) -> ArrayProxy:
        if not self._variable:
            return self._computed[0]
        return self._labels.array(self._labels.call(_data_of, self._variable), self._label)

    def _get_dims(self) -> tuple[Hashable, ...]:
        if not self._variable:
            return self._computed[1]
        labels = self._labels
        dims = labels.ask(labels.call(_dims_of, self._variable), self._source, "has other dims")
        if dims is None:
            raise self._trace.abandon("uses a DataArray whose dims are not distinct strings")
        return dims  # type: ignore[no-any-return]

    def _attrs(self) -> str | None:
        """An expression for them, unless they are empty."""
        if not self._variable:
            return self._computed[2]
        labels = self._labels
        labels.owners[self._source] = _dicts_of
        attrs = f"{self._variable}.attrs"
        return attrs if labels.ask(f"bool({attrs})", self._source, "has other attrs") else None

    def _derived(self, data: Any, dims: Any, attrs: str | None, **changes: Any) -> Self:
        labels = self._labels
        if not labels.ask(labels.call(_has_usual_options), self._source, "meets other options"):
            raise self._trace.abandon("computes under options of xarray that are not modelled")
        data = data if type(data) is ArrayProxy else self._numpy(np.asarray, data)
        return self._with(_variable=None, _computed=(data, dims, attrs), **changes)

    def _parts(self) -> Sequence[Any]:
        return () if self._real else [self._array()]

    def _new(self, speller: Speller) -> str:
        (data, dims, attrs), labels = self._computed, self._labels
        origins = tuple_of(origin.expression for origin in self._origins)
        variable = labels.constant(dims), speller.expression(data), attrs or "None"
        name, is_merged = self._name.expression, str(self._is_merged)
        return labels.call(_new_data_array, *variable, name, origins, is_merged)

    # Alignment.

    def _aligned(self, inputs: Sequence[Any]) -> tuple[list[Any], Any, dict[str, Any]]:
        """The inputs as NumPy can broadcast them, and the dims and coordinates of the result."""
        given = [x for x in inputs if type(x) is DataArrayProxy]
        sizes: dict[Hashable, Any] = {}
        for x in given:
            for dim, size in zip(x._get_dims(), shape_of(x._array()), strict=True):
                if sizes.setdefault(dim, size) != size:
                    raise self._trace.abandon(f"combines DataArrays of two sizes along {dim}")
        dims, shape, operands = tuple(sizes), tuple(sizes.values()), []
        for x in inputs:
            if type(x) is DataArrayProxy:
                operands.append(x._expanded(dims))
            elif is_number(x) or (type(x) is ArrayProxy and _fits(shape_of(x), shape)):
                operands.append(x)
            else:
                raise self._refusal("an operand that is no number, DataArray or array that fits")
        labels = self._labels
        origins = tuple(dict.fromkeys(origin for x in given for origin in x._origins))
        for left, right in itertools.combinations(sorted(origins), 2):
            if left.owner != right.owner:
                test = labels.call(_agree, *(labels.read(x.expression) for x in (left, right)))
                if not labels.ask(test, left.owner, "is aligned in another way"):
                    raise self._trace.abandon("combines DataArrays whose coordinates differ")
        self._trace.spared += 4 * self._overhead * (len(given) - 1)
        is_merged = len(given) > 1 or self._is_merged
        return operands, dims, {"_origins": origins, "_is_merged": is_merged}

    def _expanded(self, dims: tuple[Hashable, ...]) -> Any:
        own, data = self._get_dims(), self._array()
        if own == dims or not own:
            return data
        data = data.transpose([own.index(dim) for dim in dims if dim in own])
        return data[tuple(slice(None) if dim in own else None for dim in dims)]

    # Operators and ufuncs.

    def _unary(self, name: str) -> Any:
        data = getattr(operator, name)(self._array())
        return self._derived(data, self._get_dims(), self._attrs())

    def _binary(self, name: str, other: Any, is_reflected: bool = False) -> Any:
        operands, dims, changes = self._aligned([other, self] if is_reflected else [self, other])
        labels, attrs = self._labels, self._attrs()
        if type(other) is DataArrayProxy:
            changes["_name"] = labels.common_name(self._name, other._name, self._source)
            if attrs and (others := other._attrs()) and others != attrs:
                attrs = labels.read(labels.call(_common_attrs, attrs, others))
            attrs = attrs or other._attrs()
        return self._derived(getattr(operator, f"__{name}__")(*operands), dims, attrs, **changes)

    def _update(self, name: str, other: Any) -> Any:
        """xarray writes into the data, and gives the object the coordinates of `other`."""
        (data, operand), dims, changes = self._aligned([self, other])
        if dims != self._get_dims() or (self._real and type(other) is DataArrayProxy):
            raise self._refusal(f"__i{name}__ and another DataArray")
        if self._real and not self._is_callers:
            raise self._refusal(f"__i{name}__")
        getattr(operator, f"__i{name}__")(data, operand)
        vars(self).update(_origins=changes["_origins"])
        return self

    def _ufunc(self, ufunc: np.ufunc, inputs: Sequence[Any]) -> Any:
        return self._applied(functools.partial(self._numpy, ufunc), *inputs)

    def _forwarded(self, method: str, *args: Any) -> Any:
        """`clip` does not take NumPy's arguments, so NumPy clips the data and has that wrapped."""
        if method != "clip":
            return super()._forwarded(method, *args)
        if not all(x is None or is_number(x) for x in args):
            raise self._refusal("these bounds of clip")
        return self._derived(self._numpy(np.clip, self._array(), *args), self._get_dims(), None)

    def _applied(self, function: Callable[..., Any], *inputs: Any) -> Self:
        """As `xr.apply_ufunc`. The name and the attrs are those of the first `DataArray`: this."""
        operands, dims, changes = self._aligned(inputs)
        return self._derived(function(*operands), dims, self._attrs(), **changes)

    # Attributes and methods.

    _get_values = _get_data = _do_to_numpy = _array

    def _get_shape(self) -> Any:
        return self._array().shape

    def _get_ndim(self) -> Any:
        return self._array().ndim

    def _get_size(self) -> Any:
        return self._array().size

    def _get_dtype(self) -> Any:
        return self._array().dtype

    def _length(self) -> Any:
        if not self._get_ndim():
            raise self._refusal("len")
        return proxies.length(self._array())

    def __len__(self) -> int:
        return int(self._length())

    def _do_isnull(self) -> Self:
        return self._applied(lambda x: x != x, self)

    def _do_notnull(self) -> Self:
        return self._applied(lambda x: x == x, self)

    def _do_astype(self, dtype: Any) -> Self:
        return self._applied(lambda x: x.astype(dtype), self)

    def _do_round(self, decimals: Any = 0) -> Self:
        if self._get_dtype().kind != "f" or decimals.__class__ is not int:
            raise self._refusal(".round, of what is no float")
        data = self._numpy(np.round, self._array(), decimals)
        return self._derived(data, self._get_dims(), self._attrs())

    def _do_clip(self, min: Any = None, max: Any = None) -> Self:
        def clip(x: Any, *bounds: Any) -> Any:
            given = iter(bounds)
            return self._numpy(
                np.clip, x, *(None if at is None else next(given) for at in (min, max))
            )

        return self._applied(clip, self, *(x for x in (min, max) if x is not None))

    def _do_where(self, cond: Any, other: Any = _MISSING) -> Self:
        if other is _MISSING and self._get_dtype().kind != "f":
            raise self._refusal(".where, of what is no float")
        other = math.nan if other is _MISSING else other
        return self._applied(lambda x, cond, y: self._choose(cond, x, y), self, cond, other)

    def _do_fillna(self, value: Any) -> Self:
        return self._applied(lambda x, y: self._choose(x == x, x, y), self, value)

    def _choose(self, cond: Any, x: Any, y: Any) -> Any:
        if any(z.__class__ is bool or getattr(z, "dtype", None) == np.bool_ for z in (x, y)):
            raise self._refusal("a choice of booleans")  # With numbers, xarray makes objects.
        return self._numpy(np.where, cond, x, y)

    def __getitem__(self, key: Any) -> Any:
        return _take(self, "_coords", key)

    def _member(self, name: str) -> Any:
        return self[name]


class DatasetProxy(Labelled):
    _kind = xr.Dataset

    @classmethod
    def _of(cls, trace: Trace, name: str) -> Self:
        return cls(trace, _source=name, _real=name)

    def __getitem__(self, key: Any) -> Any:
        return _take(self, "_variables", key)

    def _member(self, name: str) -> Any:
        return self[name]


def where(trace: Trace, /, *args: Any, **kwargs: Any) -> DataArrayProxy:
    """`xr.where`. Its result and the result's coordinates get the attrs of its second argument."""
    given = [x for x in args if type(x) is DataArrayProxy]
    if len(args) != 3 or kwargs or not given:
        raise trace.abandon("calls xarray.where with arguments that are not modelled")
    first, chosen, labels = given[0], args[1], given[0]._labels
    operands, dims, changes = first._aligned(args)
    own = chosen._origins if type(chosen) is DataArrayProxy else ()
    for origin in changes["_origins"]:
        if origin not in own:
            labels.owners[origin.owner] = _dicts_of
            arrays = (labels.read(x.expression) for x in (origin, *own))
            if labels.ask(labels.call(_loses_attrs, *arrays), origin.owner, "has other attrs"):
                raise trace.abandon("calls xarray.where, which drops the attrs of a coordinate")
    data = first._attempt("xarray.where", first._choose, *operands)
    return first._derived(data, dims, chosen._attrs() if own else None, **changes)


def _take(owner: Labelled, table: str, key: Any) -> DataArrayProxy:
    """The variable or the coordinate `key`."""
    labels, name = owner._labels, owner._source
    if type(key) is not str or not owner._is_callers:
        raise owner._refusal("this index")
    if not labels.ask(f"{name}.{table}.__contains__({key!r})", name, "has other variables"):
        raise owner._refusal(f"{key!r}, which is not one of its variables")
    owner._trace.spared += DataArrayProxy._overhead / 2
    return DataArrayProxy._of(owner._trace, name, key, labels.read(f"{name}.{table}[{key!r}]"))


def _fits(shape: tuple[Any, ...], whole: tuple[Any, ...]) -> bool:
    pairs = zip(reversed(shape), reversed(whole), strict=False)
    return len(shape) <= len(whole) and all(n == size or n == 1 for n, size in pairs)


# What a cache entry calls.


def _data_of(variable: Any) -> Any:
    """Nothing is loaded or computed, as `values` would do for a file or for Dask."""
    if type(variable) is xr.IndexVariable and variable.dtype.kind in "biufc":
        values = variable.values
        return None if values.flags.writeable else values  # It may be a copy.
    return variable._data


def _dims_of(variable: Any) -> tuple[str, ...] | None:
    dims = variable.dims
    return dims if {*map(type, dims)} <= {str} and len({*dims}) == len(dims) else None


def _has_usual_options() -> bool:
    return bool(OPTIONS["keep_attrs"] and OPTIONS["arithmetic_broadcast"])


def _dicts_of(owner: Any) -> list[Any]:
    if type(owner) is xr.Dataset:
        variables = [*owner._variables.values()]
    else:
        variables = [owner.variable, *owner._coords.values()]
    return [each for x in variables for each in (x.attrs, x.encoding)]


def _loses_attrs(array: Any, *kept: Any) -> bool:
    described = (name for name, coordinate in array._coords.items() if coordinate.attrs)
    return not all(any(name in x._coords for x in kept) for name in described)


def _common_attrs(left: dict[Any, Any], right: dict[Any, Any]) -> Any:
    return merge_attrs([left, right], "drop_conflicts")


def _agree(left: Any, right: Any) -> bool:
    """Whether the coordinates of a result are simply those of both."""
    for one, other in ((left, right), (right, left)):
        dims = other.dims
        for name, coordinate in one._coords.items():
            if name in dims and (coordinate.dims != (name,) or name not in other._coords):
                return False
        if any(type(index) is not xr.indexes.PandasIndex for index in one._indexes.values()):
            return False
    for name, one in left._coords.items():
        if (other := right._coords.get(name)) is None:
            continue
        index, other_index = left._indexes.get(name), right._indexes.get(name)
        if one is other and index is other_index:
            continue
        is_alike = type(index) is type(other_index) and one.dims == other.dims
        if not (is_alike and one.dtype == other.dtype and dict_equiv(one.attrs, other.attrs)):
            return False
        if index is None:
            if not type(one._data) is type(other._data) is np.ndarray or not one.equals(other):
                return False
        elif not index.index.equals(other_index.index):
            return False
    return True


def _new_data_array(
    dims: Any, data: Any, attrs: Any, name: Any, origins: tuple[Any, ...], is_merged: bool
) -> Any:
    coords: dict[Any, Any] = {}
    indexes: dict[Any, Any] = {}
    for origin in origins:
        for key, coordinate in origin._coords.items():
            if key not in coords:
                coords[key] = coordinate.copy(deep=False) if is_merged else coordinate
        for key, index in origin._indexes.items():
            indexes.setdefault(key, index)
    variable = xr.Variable(dims, data, attrs, fastpath=True)
    return xr.DataArray(variable, coords, name=name, indexes=indexes, fastpath=True)
