"""Batched, dual, lazy and fake tensors at a compiled graph, against eager PyTorch."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.autograd import forward_ad
from torch.autograd.functional import hessian, jacobian
from torch.testing._internal.logging_tensor import LoggingTensor

from tests.torch_backend.harness import agree


def wave(x):
    return x.sin() * x


def test_batched_gradients():
    layers = nn.Embedding(7, 8), nn.LayerNorm(8), nn.GELU(), nn.Linear(8, 4), nn.Softmax(-1)
    model, tokens = nn.Sequential(*layers), torch.tensor([1, 5, 1])

    def program(wrap):
        y, batch = wrap(model)(tokens), torch.randn(2, 3, 4)

        def pull(gradient, **options):
            parameters = list(model.parameters())
            return torch.autograd.grad(y, parameters, gradient, retain_graph=True, **options)

        return pull(batch, is_grads_batched=True), torch.vmap(pull)(batch), pull(batch[0])

    assert agree(program)


@pytest.mark.parametrize("strategy", ["reverse-mode", "forward-mode"])
def test_a_vectorized_jacobian(strategy):
    agree(lambda wrap: jacobian(wrap(wave), torch.randn(5), vectorize=True, strategy=strategy))


def test_transforms_of_a_function_that_has_run():
    def program(wrap):
        fn, x = wrap(wave), torch.randn(3, 3)
        transforms = torch.vmap, torch.func.jacrev, torch.func.functionalize
        return fn(x), [transform(fn)(x) for transform in transforms]

    assert agree(program)


def test_dual_tensors_keep_their_tangents():
    def program(wrap):
        fn, x = wrap(wave), torch.randn(5, requires_grad=True)
        y = fn(x)
        with forward_ad.dual_level():
            dual = forward_ad.make_dual(x, torch.randn(5))
            results = fn(dual), *torch.autograd.grad(y, x, dual)
            return [tuple(forward_ad.unpack_dual(each)) for each in results]

    assert agree(program)


def test_arguments_with_no_plain_memory():
    def program(wrap):
        fn, x = wrap(lambda x: F.softplus(x + 1)), torch.randn(5)
        results = [fn(y) for y in (x, torch._efficientzerotensor(5), torch._neg_view(x), x)]
        with FakeTensorMode(allow_non_fake_inputs=True) as mode:
            return results, fn(x).shape, fn(mode.from_tensor(x)).shape

    assert agree(program)


@pytest.mark.parametrize(
    "unpack",
    [lambda x: torch._neg_view(-x), lambda x: torch._efficientzerotensor(x.shape), LoggingTensor],
)
def test_saved_tensors_with_no_plain_memory(unpack):
    def program(wrap):
        x = torch.randn(5, requires_grad=True)
        with torch.autograd.graph.saved_tensors_hooks(torch.detach, unpack):
            y = wrap(lambda x: x.sin())(x)
        (gradient,) = torch.autograd.grad(y.sum(), x)
        return getattr(gradient, "elem", gradient)

    assert agree(program)


def test_a_second_derivative_is_never_taken_for_zero():
    fn = torch.compile(lambda x: x.cumsum(0).exp().sum(), backend="fusewright")
    with pytest.raises(RuntimeError, match="double backward"):
        hessian(fn, torch.randn(3))
    x = torch.randn(3, requires_grad=True) * 2
    (gradient,) = torch.autograd.grad(fn(x), x, create_graph=True)
    torch.testing.assert_close(gradient, x.cumsum(0).exp().flip(0).cumsum(0).flip(0))
    with pytest.raises(RuntimeError, match="double backward"):
        torch.autograd.grad((gradient + x).sum(), x)


def test_compiled_autograd():
    w = torch.rand(5, requires_grad=True)
    loss = (w * w).sin().sum()
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="fusewright")):
        loss.backward()
    torch.testing.assert_close(w.grad, 2 * w * (w * w).cos())
