"""Every array is row-major. So the address of a layout is just its rank plus one."""

from xhlo.runtime.language.definitions import native
from xhlo.runtime.language.layouts import Address
from xhlo.runtime.native.libraries import libc
from xhlo.runtime.pjrt import api
from xhlo.runtime.pjrt.buffers import buffer_of
from xhlo.runtime.pjrt.replies import nothing


@native
def _of_buffer(call: api.Answer) -> Address:
    call.first = buffer_of(call).rank + 1
    return 0


@native
def _default(call: api.DefaultLayout) -> Address:
    call.layout = call.rank + 1
    return 0


@native
def _spell(call: api.Serialize) -> Address:
    """As HLO does: `{2,1,0}`."""
    rank = call.subject - 1
    text = libc.malloc(room := 3 + 21 * rank)
    length = libc.snprintf(text, room, "{")
    for d in range(rank):
        length += libc.snprintf(text + length, room - length, ",%ld" if d else "%ld", rank - 1 - d)
    length += libc.snprintf(text + length, room - length, "}")
    call.data, call.owner, call.release = api.Text(text, length), text, libc.free
    return 0


FUNCTIONS = {
    "Layout_Destroy": nothing,
    "Layout_Serialize": _spell,
    "Layout_Default": _default,
    "Layout_OfBuffer": _of_buffer,
}
