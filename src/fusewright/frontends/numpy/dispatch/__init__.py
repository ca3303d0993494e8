"""From a call to the trace that serves it.

jitted      is `jit`, and the object that it returns
autoreload  has IPython update it when its module is edited
splits      has it run as regions where no trace holds, and warns if nothing compiles
dispatcher  is what it shares with a region:
variants    keeps the traces, and finds the one for a call
programs    keeps the compiled programs, which traces share
payback     says whether more traces are worth making
waiting     says when another package's function has run enough to be compiled
recursion   lets a recursion go as deep with `jit` as without it
"""
