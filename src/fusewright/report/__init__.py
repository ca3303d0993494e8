"""What the compiler makes of a call. Internal: import `explain` and `profile` from `fusewright`.

explain    plans a call, and holds the `Report`
profile    times the steps that run in a `with` block
rehearsal  runs a function on the `copies` of its arguments, to find its regions and native loops
reach      finds the statements that the trace of a whole function skips
calls      starts the stopwatch at each call of a jitted function, in a profile
listing    the source, with its `marks`, and its `shares` of a profile's time
outline    turns programs into a tree of steps: what each reads, moves, and was not fused with
folding    finds the steps that repeat earlier ones, as a model's layers do
text       the steps as text
page       the steps as HTML, from `page.html` and `page.css`
dataflow   the picture of the steps
axes       the picture of a tensor's axes
drawing    keeps text from being read as DOT, and runs Graphviz
wording    counts, sizes and times for people to read

The files that need Jinja or Graphviz are imported when a report is first saved.
"""

from fusewright.report.explain import KernelReport, Report, explain

__all__ = ["KernelReport", "Report", "explain"]
