"""The Python that programs are made of. `<sort>` in a line is filled from that sort's lines.

Lines are separated by `;;` or by a line break, and `\\n` in a statement starts a new line of it.
"""

import re


def _table(**sorts):
    return {
        sort: [each.strip().replace("\\n", "\n") for each in re.split(r";;|\n", text.strip())]
        for sort, text in sorts.items()
    }


# What may be written both in the function and in its module.
COMMON = _table(
    number="""0 ;; 1 ;; 2 ;; 2 ;; 3 ;; SCALE ;; 2.0 ;; True ;; np.int64(2) ;; np.float32(2) ;; NAN
        np.nan ;; float("nan") ;; -6 - SCALE""",
    object="""BASE ;; BASE ;; DERIVED ;; DERIVED ;; UNEQUAL ;; LENIENT ;; SLOTTED ;; DEFAULT
        DEFAULT ;; RECORD ;; FROZEN ;; VECTOR ;; SPACE ;; <maker>(<count>) ;; <maker>(<count>)
        Config() ;; Record()""",
    count="0 ;; 1 ;; 2 ;; 3",
    position="0 ;; 1 ;; 2 ;; 2 ;; 3 ;; 3 ;; 4 ;; 5 ;; 9 ;; (-1) ;; (-2) ;; (-3) ;; (-9)",
    length="0 ;; 1 ;; 2 ;; 3 ;; 3 ;; 4 ;; 4 ;; 5 ;; 5 ;; 6 ;; 6 ;; 7 ;; 8 ;; 9",
    maker="""Base ;; Base ;; Derived ;; Derived ;; Other ;; Unequal ;; Lenient ;; Slotted ;; Config
        Vector ;; Record ;; Frozen""",
    kind="""<maker> ;; <maker> ;; <maker> ;; Abstract ;; Abstract ;; Hooked ;; Applier ;; Extended
        Heavy ;; Mode ;; int ;; float ;; tuple ;; list ;; dict ;; str ;; np.ndarray ;; np.floating
        numbers.Real ;; collections.abc.Sized ;; collections.abc.Mapping ;; typing.SupportsIndex
        collections.abc.Callable ;; collections.abc.Hashable ;; object ;; type ;; <error>""",
    error="""Problem ;; Problem ;; Worse ;; KeyError ;; ValueError ;; TypeError ;; AttributeError
        IndexError ;; LookupError ;; ZeroDivisionError ;; Exception ;; Detailed""",
    function="""double ;; double ;; read_level ;; TRIPLE ;; BASE.apply ;; Base.shift ;; UNEQUAL
        abs ;; np.abs ;; float ;; countdown ;; (lambda value: value + SCALE)""",
    list="ITEMS ;; ITEMS ;; SHARED ;; [1, 2] ;; [<value>] ;; [<value>, <value>] ;; []",
    dict="""TABLE ;; ORDERED ;; {"a": <value>} ;; dict(TABLE) ;; {NAN: 1, 2: 2}""",
    tuple="PAIR ;; PAIR ;; MIXED ;; tuple([1, 2]) ;; (<value>, <value>) ;; DEFAULT ;; ()",
    container="<list> ;; <list> ;; <tuple> ;; <tuple> ;; <dict> ;; MEMBERS ;; QUEUE",
    value="""<number> ;; <number> ;; <object> ;; <object> ;; <object> ;; <container> ;; <container>
        <kind> ;; <function> ;; None ;; SENTINEL ;; TEXT ;; "text" ;; Mode.UP ;; Mode.DOWN ;; ARRAY
        ARRAY[1:] ;; MODULE ;; OTHER_MODULE ;; COUNTS""",
    field="weight ;; weight ;; rate ;; rate ;; size ;; extra",
    attribute="""<field> ;; <field> ;; <field> ;; apply ;; shape ;; real ;; __len__ ;; __name__
        __iter__ ;; __call__ ;; __getitem__ ;; mT ;; _traced ;; value ;; __array_ufunc__
        __hash__ ;; __dict__ ;; __index__ ;; __float__ ;; __array__""",
)

PARAMETERS = {"o": "object", "p": "object", "v": "value", "w": "value", "n": "number"}
PARAMETERS |= {"k": "count", "at": "position", "items": "list", "table": "dict", "pair": "tuple"}

# What the function may write besides. `x` is an array, and `own` and `alias` are its own list.
INSIDE = _table(
    number="""n ;; n ;; n ;; n ;; k ;; k ;; n + 1 ;; len(x) ;; x.argmax() ;; <object>.<field>
        <maker>.rate ;; <size> ;; <size> ;; <size> ;; <size> ;; <size> / 2""",
    count="k ;; k ;; k ;; len(x) % 4 ;; at % 3",
    position="at ;; at ;; at ;; START ;; CURSOR.weight ;; k ;; len(x) - 1 ;; at - k",
    size="""len(x) ;; len(x) ;; x.size ;; x.shape[0] ;; at ;; at ;; START ;; CURSOR.weight
        len(x[<position>:]) ;; x[:<position>].size ;; len(x[x > 2]) ;; len(ARRAY) ;; -at
        <size> + <size> ;; <size> - <size> ;; <size> // 2 ;; <size> % 3 ;; min(<size>, <size>)""",
    sized="""x[<position>] ;; x[<position>:] * 2 ;; x[:<position>] ;; ARRAY[<position>] + x
        x.shape ;; TEXT[<size>:]
        x[<position>:<position>].sum() ;; np.arange(<size>) ;; np.zeros(<size>).shape ;; x * <size>
        x.reshape(<size>, -1) ;; x + ARRAY ;; <size> ;; <size> ;; hash(<size>) ;; repr(x.shape)
        {<size>: 1, 3: 2} ;; {<size>, <size>} ;; <container>[<size>] ;; <list>[:<size>]
        range(<size>) == range(3) ;; [*range(<size>)] ;; [0] * <size> ;; divmod(<size>, <size>)
        <size>.bit_length() ;; <size> ** <count> ;; 2 ** <size> ;; <size> << 62 ;; round(<size> / 2)
        sorted([<size>, <size>, 3]) ;; '%d' % <size> ;; Mode(<size>) ;; Record(<size>) ;; x.strides
        slice(<size>).indices(<size>) ;; <size> or <size> ;; x.shape == (<size>,) ;; np.int8(<size>)
        [each for each, _ in enumerate(x)] ;; type(<size>) ;; countdown(<size>) ;; x[::<size>]""",
    object="o ;; o ;; o ;; o ;; o ;; p ;; p ;; p ;; made ;; made ;; Derived.make()",
    list="items ;; items ;; items ;; own ;; own ;; alias",
    dict="table ;; table ;; table",
    tuple="pair ;; pair ;; pair ;; pair[:] ;; x.shape",
    kind="type(<value>) ;; type(<object>) ;; <object>.__class__",
    classes="""<kind> ;; <kind> ;; <kind> ;; <kind> ;; (<kind>, <kind>) ;; NUMBER ;; int | None
        typing.Sequence""",
    value="""v ;; v ;; v ;; v ;; v ;; v ;; v ;; w ;; w ;; w ;; w ;; x ;; x.sum() ;; x[0, ...]
        <size> ;; <size>""",
    same="is ;; is ;; is ;; is not ;; == ;; !=",
    test="""<value> is <value> ;; v is w ;; v is not <value> ;; <object> <same> <object>
        o <same> p ;; o <same> <object> ;; <tuple> <same> <tuple> ;; <list> <same> <list>
        <number> <same> <number> ;; <kind> <same> <kind> ;; <function> is <function>
        <dict> <same> <dict> ;; <value> in <container> ;; <number> in (<number>, <number>)
        <object> not in [<object>, <object>] ;; v in (w, <value>) ;; [<number>] == [<number>]
        isinstance(<value>, <classes>) ;; isinstance(<object>, <classes>) ;; isinstance(o, <kind>)
        issubclass(<kind>, <classes>) ;; hasattr(<value>, "<attribute>") ;; callable(<value>)
        hasattr(<object>, "<field>") ;; bool(<object>) ;; not <value> ;; id(v) == id(w)
        <size> < <size> ;; <size> == <size> ;; <size> >= 4 ;; <size> in range(<size>) ;; not <size>
        <test> and <test> ;; all(each is not <value> for each in <container>)""",
    expression="""<test> ;; <test> ;; <test> ;; <test> ;; <test> ;; <value> ;; <object>.<field>
        <object>.<field> ;; <object>.apply(<number>) ;; <object>.apply(x) ;; <function>(<number>)
        getattr(<value>, "<field>", None) ;; <kind>.rate ;; <error>.rate ;; Problem().rate
        <object> + <object> ;; <object> < <object> ;; <number> + <object> ;; <list> * <count>
        <container>[<count>] ;; <dict>["a"] ;; <dict>.get(<number>) ;; len(<value>) ;; list(<value>)
        <value>.<attribute> is None ;; <value>[0]
        <value>.<field> ;; <number> // <number> ;; <list>.index(<value>)
        <list>.count(<number>) ;; <tuple> + <tuple> ;; dataclasses.replace(<object>, weight=<count>)
        <object>._replace(weight=<count>) ;; type(<value>).__name__ ;; f'{<number>} {<count>:02}'
        max(<number>, <number>) ;; sum(<tuple>) ;; int(<value>) ;; Mode.UP.value ;; <function>(x)
        <value> == <value> ;; <value> + <value> ;; <value> * <value> ;; <value> in <value>
        getattr(<value>, "<attribute>", None) is None ;; [*<value>] ;; str(<number>) ;; <function>()
        np.asarray(<number>) is x ;; np.asarray(ARRAY) is <value> ;; float(<value>) ;; -<value>
        <sized> ;; <sized> ;; <sized> ;; <sized> ;; <sized> ;; <sized> ;; <sized> ;; <sized>
        next(iter(<value>), None) ;; x * <number> ;; <number> if <test> else <number>""",
    caught="""<error> ;; <error> ;; TypeError ;; AttributeError ;; Exception ;; BaseException
        (<error>, <error>)""",
    risky="""out.append(<expression>) ;; out.append(<expression>) ;; out.append(<expression>)
        out.append(<sized>) ;; out.append(<sized>) ;; raise <error>(<size>)
        <simple> ;; raise <error> ;; raise <error>(<count>) ;; assert <test>, "no"
        first, second = <value> ;; out.append(len(<value>)) ;; out.append(<value>[<count>])""",
    simple="""out.append(<expression>) ;; out.append(<expression>) ;; x += <count> ;; own *= <count>
        own += <container> ;; own *= <number> ;; items *= <count> ;; items += <tuple>
        alias = alias + <list> ;; operator.imul(own, <count>) ;; mine |= <dict> ;; table |= <dict>
        pair += <tuple> ;; made.<field> = <number> ;; made.weight += <count> ;; n += 1
        own += <value> ;; own *= <value> ;; mine[<value>] = 1 ;; made += <object> ;; own.sort()
        own.append(<value>) ;; own.remove(<value>) ;; v, w = w, <value> ;; made = <object>
        x[<position>] = <size> ;; x[<position>:] += 1 ;; x = x[<position>:] ;; at += 1
        <effect>""",
    effect="""noisy(1) ;; <object>.<field> = <number> ;; <list>.append(1) ;; <kind>.rate = <count>
        <dict>["a"] = <value> ;; write_level(<count>) ;; del <object>.weight ;; QUEUE.append(1)
        Problem().__class__.rate += 1 ;; setattr(<value>, "extra", 1) ;; out.append(COUNTS["c"])
        raise SystemExit(1) ;; <list>.reverse()""",
    pattern="""<maker>() ;; <maker>(weight=2) ;; Record(first) ;; Config(first, _) ;; Abstract()
        Heavy() ;; int(first) ;; float() ;; dict() ;; tuple(first) ;; np.ndarray() ;; Mode.UP
        None ;; True ;; 2 ;; [first, *_] ;; {"a": first} ;; Applier()""",
    statement=r"""out.append(<expression>) ;; out.append(<expression>) ;; out.append(<test>)
        out.append(<test>) ;; <simple> ;; <simple> ;; <simple>
        out.append(<sized>) ;; out.append(<sized>) ;; out.append(<sized>) ;; out.append(<sized>)
        if <test>:\n <simple>\nelse:\n x *= 2
        for each in <container>:\n out.append(each is <value>)
        for _ in range(<count>):\n <simple>
        while k < <count>:\n k += 1\n <simple>
        try:\n <risky>\nexcept <caught>:\n out.append(1)\nexcept <caught>:\n out.append(2)
        try:\n <risky>\nexcept <caught> as error:\n out.append((type(error), str(error)))
        try:\n <risky>\nexcept Exception as error:\n out.append((type(error), error.args))
        try:\n <risky>\nexcept Problem as error:\n out.append(error.rate)\nfinally:\n x += 1
        try:\n <risky>\nexcept:\n out.append("bare")
        for _ in range(2):\n try:\n  <risky>\n finally:\n  continue
        for _ in range(3):\n try:\n  <risky>\n  break\n except BaseException:\n  x += 1
        with Scope(<test>) as scope:\n <risky>\nout.append(scope.seen)
        try:\n <risky>\nexcept* Problem:\n <simple>\nexcept* TypeError:\n out.append(2)
        def attempt():\n try:\n  yield <expression>\n finally:\n  own.pop()\nout += attempt()
        with contextlib.suppress(<caught>):\n <risky>
        match <value>:\n case <pattern>:\n  out.append(first)\n case <pattern>:\n  out.append(2)
        match o:\n case <pattern>:\n  out.append(first)\n case _:\n  out.append(3)""",
)

# What the module does between two calls.
CHANGES = _table(
    patched="Base ;; Base ;; Derived ;; <maker> ;; <maker> ;; Problem ;; Worse ;; type(o)",
    target="<object> ;; <object> ;; o ;; o ;; p ;; v",
    change="""<target>.<field> = <number> ;; <target>.<field> = <number> ;; del <target>.<field>
        <patched>.<field> = <number> ;; <patched>.rate = <number> ;; del <patched>.<field>
        <patched>.<field> = property(lambda self: 9) ;; <patched>.<field> = property(counted)
        <patched>.apply = lambda self, value: value - 5 ;; <target>.apply = <function>
        <patched>.apply = staticmethod(double) ;; del <patched>.apply ;; <patched>.shift = abs
        <patched>.__getattr__ = lambda self, name: noisy(4) ;; <patched>.__len__ = lambda self: 0
        <patched>.__eq__ = lambda self, other: True ;; <patched>.__bool__ = lambda self: False
        <patched>.__call__ = lambda self, value: 6 ;; <patched>.__radd__ = lambda self, other: 5
        <patched>.__init__ = lambda self, weight=0: noisy(None) ;; del <patched>.__add__
        <patched>.__setattr__ = lambda self, name, value: None ;; Record.__match_args__ = ("rate",)
        <patched>.__getattribute__ = lambda self, name: noisy(object.__getattribute__(self, name))
        Derived.__bases__ = (Other,) ;; Worse.__bases__ = (KeyError,) ;; Picky.least = <count>
        Picky.__instancecheck__ = lambda cls, value: True ;; Abstract.register(<kind>)
        Abstract.register(type(<target>)) ;; <target>.__class__ = <maker> ;; SCALE = <number>
        DEFAULT = Config() ;; PAIR = tuple([1, 2]) ;; NAN = float("nan") ;; BASE = <object>
        TEXT = "text" ;; SENTINEL = <value> ;; ITEMS = <list> ;; ARRAY = ARRAY.copy() ;; ARRAY += 1
        <list>.append(<value>) ;; <list>[0] = <value> ;; items.clear() ;; <dict>["a"] = <value>
        MEMBERS.add(<count>) ;; QUEUE.rotate() ;; ORDERED.move_to_end("a") ;; write_level(<count>)
        Config.__new__.__defaults__ = (<number>, 1) ;; Record.__init__.__defaults__ = (<value>, 1)
        double.__defaults__ = (<count>,) ;; double = <function> ;; Base = Other ;; Problem = <error>
        abs = double ;; len = lambda value: 4 ;; NUMBER = <kind> ;; Mode.UP._value_ = 5
        v = w ;; v = w ;; p = o ;; p = o ;; v = copy.copy(v) ;; o = copy.copy(o) ;; w = copy.copy(w)
        pair = (*pair,) ;; items = items[:] ;; n = n * 1 ;; v = x ;; x = x.copy()""",
    move="""x = np.arange(<length>) + 1.0 ;; x = np.arange(<length>) + 1.0 ;; at = <position>
        x = np.arange(<length>) + 1.0 ;; at = <position> ;; START = <position> ;; k = <count>
        CURSOR.weight = <position> ;; CURSOR.weight += 1 ;; ARRAY = np.arange(<length>) * 1.0""",
)
