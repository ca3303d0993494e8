"""The schedulers for kernels that hold matrix products. Internal.

roles      what each axis is to a product: a batch, a row, a column or the depth
tiles      the loops of a product, of its packed operands and of its epilogue
forms      picks a tiling for one product, from its sizes and layouts
matmul     applies it, with blocks that suit the caches
windows    what differs if its rows are sliding windows, as in a convolution
stencils   one that has such rows and no columns: a filter, or a depthwise convolution
library    leaves a small one to BLAS
attention  two products with a softmax between them, a block of keys at a time
"""
