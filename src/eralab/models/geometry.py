"""The arithmetic of a window that slides over an input."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from eralab.arguments import Count, Whole

Shape = tuple[int, ...]  # one sample: channels, then up to three spatial axes
Sizes = Count | Sequence[Count]  # one number for every spatial axis, or one for each
Border = Literal["valid", "same", "full"] | Whole | Sequence[Whole]


def show(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))


def per_axis(name: str, value: int | Sequence[int], shape: Shape) -> Shape:
    axes = len(shape) - 1
    if not 1 <= axes <= 3:
        raise ValueError(f"this layer needs channels and 1 to 3 spatial axes, but its input is {show(shape)}.")
    if isinstance(value, int):
        return (value,) * axes
    if len(value) != axes:
        raise ValueError(f"{name} {list(value)} has {len(value)} axes, but the {show(shape)} input has {axes}.")
    return tuple(value)


@dataclass(frozen=True)
class Window:
    kernel: Shape
    stride: Shape
    dilation: Shape
    span: Shape  # the kernel's width once dilated
    before: Shape  # padding
    after: Shape
    output: Shape

    @classmethod
    def over(cls, shape: Shape, kernel: Sizes, stride: Sizes, dilation: Sizes, border: Border) -> Window:
        kernel = per_axis("kernel", kernel, shape)
        stride = per_axis("stride", stride, shape)
        dilation = per_axis("dilation", dilation, shape)
        span = tuple(d * (k - 1) + 1 for k, d in zip(kernel, dilation, strict=True))
        if border == "same":
            before, after = tuple((f - 1) // 2 for f in span), tuple(f // 2 for f in span)
        elif border == "full":
            before = after = tuple(f - 1 for f in span)
        else:
            before = after = per_axis("border", 0 if border == "valid" else border, shape)

        output = []
        for n, f, s, p, q in zip(shape[1:], span, stride, before, after, strict=True):
            output.append((n - f + p + q) // s + 1)
            if output[-1] < 1:
                raise ValueError(
                    f"a {show(span)} window does not fit the {show(shape[1:])} input: "
                    f"floor(({n} - {f} + {p + q}) / {s}) + 1 = {output[-1]} outputs."
                )
        return cls(kernel, stride, dilation, span, before, after, tuple(output))

    @property
    def padding(self) -> list[int]:
        """In the order that `torch.nn.functional.pad` wants: the last axis first."""
        return [side for sides in reversed(list(zip(self.before, self.after, strict=True))) for side in sides]

    def source(self, axis: int, first: int, last: int) -> tuple[int, int]:
        """The first and last input positions under a range of output positions."""
        stride, before = self.stride[axis], self.before[axis]
        return first * stride - before, last * stride - before + self.span[axis] - 1
