"""A program becomes one native function.

assumptions  has each checked as soon as its sizes are known
lifetimes    releases each buffer after its last use
emitter      writes each step: its arithmetic and control flow as LLVM IR, and the rest as calls
frame        lays out the words and objects of a call, and lists the calls that work on them
"""
