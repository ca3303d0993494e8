"""A report as HTML. It has no script, and loads nothing."""

from __future__ import annotations

import functools
import itertools
import os
import uuid
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import jinja2
from markupsafe import Markup

from fusewright.codegen.machine import assembly
from fusewright.ir.core.places import Place
from fusewright.report import text, wording
from fusewright.report.axes import alike_tensors, draw_axes
from fusewright.report.dataflow import draw_steps, has_ops_drawn
from fusewright.report.drawing import NoPictures, render
from fusewright.report.folding import Fold, folded
from fusewright.report.listing import Excerpt
from fusewright.report.outline import Kind, Section, text_of
from fusewright.targets import CudaTarget, Target


class Heading(NamedTuple):
    title: str
    summary: str
    note: str


def as_html(
    heading: Heading,
    target: Target,
    sections: Sequence[Section],
    excerpts: Sequence[Excerpt],
    is_whole_page: bool,
) -> str:
    """A notebook takes a part of a page, whose anchors must differ from any other report's."""
    anchor = "step-" if is_whole_page else f"step-{uuid.uuid4().hex[:8]}-"
    steps = [step for section in sections for step in section.steps]
    firsts = text.first_uses(steps)
    groups = {step: alike_tensors(kernel.fusion, step.values) for kernel, step in firsts.items()}
    # Graphviz 2.43 can crash on the graph after one that has clusters, so those are drawn alone.
    batches: list[dict[Hashable, Any]] = [{"steps": draw_steps(steps, anchor)}]
    if not has_ops_drawn(steps):
        batches += [{step: draw_steps([step])} for step in groups if has_ops_drawn([step])]
    batches.append({x[0]: draw_axes(x[0], step.values) for step in groups for x in groups[step]})
    pictures: dict[Hashable, Markup] = {}
    no_pictures = ""
    try:
        for batch in batches:
            pictures.update(zip(batch, map(Markup, render([*batch.values()])), strict=True))
    except NoPictures as error:
        no_pictures = str(error)
    return (
        _environment()
        .get_template("page.html")
        .render(
            **heading._asdict(),
            sections=sections,
            excerpts=excerpts,
            target=target,
            is_for_gpu=isinstance(target, CudaTarget),
            steps=steps,
            firsts=firsts,
            groups=groups,
            pictures=pictures,
            no_pictures=no_pictures,
            anchor=anchor,
            assembly=assembly,
            is_whole_page=is_whole_page,
            most_moved=max([1, *(step.bytes_moved for step in steps)]),
        )
    )


def _by_file(places: Sequence[Place]) -> list[tuple[str, list[tuple[int, str]]]]:
    """The numbered lines of each file, without the indentation that they share."""
    files = []
    for filename, group in itertools.groupby(places, lambda place: place.filename):
        lines = [(place.line, text_of(place).expandtabs(4)) for place in group]
        margin = min((len(x) - len(x.lstrip()) for _, x in lines if x), default=0)
        files.append((filename, [(number, line[margin:]) for number, line in lines]))
    return files


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("fusewright.report", "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.globals.update(text=text, wording=wording, folded=folded, Kind=Kind)
    environment.filters.update(by_file=_by_file, basename=os.path.basename)
    environment.tests.update(fold=lambda item: isinstance(item, Fold))
    return environment
