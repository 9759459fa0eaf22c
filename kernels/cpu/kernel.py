"""Prints a `KernelFunction` as C: its body, and the launcher that runs it on several threads."""

from __future__ import annotations

from tostatic.kernels import scalar
from tostatic.kernels.cost import WORK_WORTH_SHARING
from tostatic.kernels.index import at_least
from tostatic.kernels.ir import Deferral, KernelFunction, Local, ParallelRegion

from .writer import Definitions, Writer

_INLINED_WORK = 1000
"""A kernel with more work than this is kept out of its caller."""


def define_kernel(function: KernelFunction, definitions: Definitions) -> str:
    """Adds a kernel's C functions to `definitions`, and returns the name of the one to call.

    Its arguments are the buffers, the scalars, and the addresses of `outputs_of(function)`. It
    returns nonzero if memory ran out.
    """
    region = function.parallel
    bounds = [region.begin, region.count] if region else []
    outputs = region.partials if region else outputs_of(function)
    writer = Writer(definitions)
    parameters = _parameters(function, writer, bounds, outputs)
    writer.statements(function.body)
    name = writer.define("kernel", _finish(function, writer, parameters, outputs), function.lines)
    return _define_launcher(function, region, name, definitions) if region else name


def outputs_of(function: KernelFunction) -> list[Local]:
    """The locals that a kernel's C function sets through pointers."""
    return function.results + function.assigned


def _parameters(
    function: KernelFunction, writer: Writer, bounds: list[Local], outputs: list[Local]
) -> list[str]:
    parameters = []
    for buffer in function.buffers:
        item = scalar.memory_type_name(buffer.dtype)
        qualifier = "" if buffer in function.written else "const "
        parameters.append(f"{qualifier}{item} *restrict {writer.name(buffer)}")
    for local in function.scalars + bounds:
        parameters.append(f"{scalar.type_name(local.dtype)} {writer.name(local)}")
    for number, local in enumerate(outputs):
        parameters.append(f"{scalar.type_name(local.dtype)} *restrict result{number}")
    return parameters


def _finish(
    function: KernelFunction, writer: Writer, parameters: list[str], outputs: list[Local]
) -> str:
    for number, local in enumerate(outputs):
        writer.line(f"*result{number} = {writer.name(local)};")
    attribute = "" if at_least(_INLINED_WORK, function.work) else "NOINLINE "
    return writer.function(f"static {attribute}int NAME({', '.join(parameters) or 'void'})")


def _deferring(deferral: Deferral, writer: Writer) -> str:
    """Declares a kernel's accesses, and returns the call that adds `kernel` to its batch."""
    writer.line("Access accesses[] = {")
    for each in deferral.accesses:
        array = f"{writer.name(each.buffer)}, {each.buffer.dtype.itemsize}, {int(each.writes)}"
        items = "FIXED_PLACE" if each.row_items is None else writer.index(each.row_items)
        place = ", ".join(map(writer.index, (each.first, each.last, each.period, each.shift)))
        writer.line(f"    {{{array}, {items}, {place}}},")
    writer.line("};")
    batch, count = writer.name(deferral.batch), len(deferral.accesses)
    return f"support->defer({batch}, &kernel, accesses, {count})"


def _define_launcher(
    function: KernelFunction, region: ParallelRegion, part: str, definitions: Definitions
) -> str:
    """Defines the function that gives the C function `part` to the thread pool."""
    writer = Writer(definitions)
    parameters = _parameters(function, writer, [], function.results)
    inputs = parameters[: len(parameters) - len(function.results)]
    names = [*map(writer.name, function.buffers), *map(writer.name, function.scalars)]
    fields = [parameter.replace("restrict ", "") for parameter in inputs]
    arguments = [*(f"job->{name}" for name in names), "begin", "end - begin"]
    extent, work = writer.index(region.extent), writer.index(function.work)
    if not isinstance(function.work, int):  # a loop may call it for many short slices
        results = (f"result{number}" for number in range(len(function.results)))
        whole = ", ".join([*names, "0", extent, *results])
        is_idle = f" && !*{writer.name(function.deferral.batch)}" if function.deferral else ""
        writer.line(f"if ({work} < {WORK_WORTH_SHARING}{is_idle}) return {part}({whole});")
    for partial in region.partials:  # these hold register values, which need no conversion
        item, name = scalar.type_name(partial.dtype), writer.fresh("b")
        writer.line(f"{item} {name}[MAXIMUM_PARTS];")
        writer.names[partial] = f"{name}[{writer.name(region.parts.counter, 'i')}]"
        fields.append(f"{item} *{name}")
        arguments.append(f"&job->{name}[part]")
        names.append(name)
    writer.line(f"NAME_job job = {{{', '.join(names)}}};")
    count = region.parts.extent
    assert isinstance(count, Local)
    launch = f"NAME_part, &job, {extent}, {region.granule}, {work}"
    if function.deferral:
        writer.line(f"Kernel kernel = {{{launch}, sizeof job, {int(bool(region.partials))}}};")
        writer.declare(count, _deferring(function.deferral, writer))
    else:
        writer.declare(count, f"support->parallel({launch})")
    writer.line(f"TRY(!{writer.name(count)});")
    writer.statements(region.combine)
    task = (
        f"typedef struct {{ {'; '.join(fields)}; }} NAME_job;\n\n"
        "static int NAME_part(void *arguments, Integer part, Integer begin, Integer end) {\n"
        "    const NAME_job *job = arguments;\n"
        f"    return {part}({', '.join(arguments)});\n"
        "}\n\n"
    )
    launcher = _finish(function, writer, parameters, function.results)
    return writer.define("parallel", task + launcher, function.lines)
