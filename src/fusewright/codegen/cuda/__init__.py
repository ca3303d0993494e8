"""What code generation does otherwise for an NVIDIA GPU. Most arithmetic is as for a CPU.

arithmetic  the rest of it
sizes       what the sizes of a call allow: wide accesses, and indices of 32 bits
memory      loads, stores, copies and shuffles, as PTX instructions
kernel      each phase as a kernel
"""
