"""Ops that pass arrays to another rank or to the host, and take them from there."""

from collections.abc import Sequence

from xdsl.ir import Attribute
from xdsl.irdl import operand_def, result_def, var_operand_def, var_result_def

from xhlo.dialects.hlo.base import EffectOp, TokenType, describe_all
from xhlo.dialects.hlo.collectives import require_pairs
from xhlo.dialects.ir.op import operation, require, setting
from xhlo.dialects.types.arrays import Dims, describe, is_array, tensor
from xhlo.dialects.types.elements import PRED


class TransferOp(EffectOp):
    """Its last operand and its last result are tokens. Its other values are the `payload`."""

    @property
    def payload(self) -> Sequence[Attribute]:
        return (*self.operand_types[:-1], *self.result_types[:-1])

    @property
    def host_channel(self) -> int | None:
        """Which of the host's queues it uses, unless it is between ranks. A feed uses queue 0."""
        return 0

    def infer(self) -> Sequence[Attribute]:
        token = self.operand_types[-1]
        is_token = token in (TokenType(), tensor([0], PRED))
        require(is_token, f"the last operand is {describe(token)}, not a token")
        require(
            all(map(is_array, self.payload)), f"expected arrays, found {describe_all(self.payload)}"
        )
        return [*self.result_types[:-1], token] if isinstance(self, InwardOp) else [token]


class OutwardOp(TransferOp):
    inputs = var_operand_def()
    token = operand_def()
    done = result_def()


class InwardOp(TransferOp):
    token = operand_def()
    outputs = var_result_def()
    done = result_def()


class ChannelOp(TransferOp):
    """One end of a channel, which leads to the host, or from each source to its target."""

    channel_id = setting(int, 0)
    is_host_transfer = setting(bool, False)
    source_target_pairs = setting(tuple[Dims, ...], ())

    @property
    def host_channel(self) -> int | None:
        return self.channel_id if self.is_host_transfer else None

    def infer(self) -> Sequence[Attribute]:
        require(self.channel_id >= 0, "channel_id must not be negative")
        require_pairs(self.source_target_pairs)
        return super().infer()


@operation
class InfeedOp(InwardOp):
    name = "hlo.infeed"


@operation
class OutfeedOp(OutwardOp):
    name = "hlo.outfeed"


@operation
class SendOp(ChannelOp, OutwardOp):
    """Sends a copy of its inputs, and does not wait for it to arrive."""

    name = "hlo.send"


@operation
class RecvOp(ChannelOp, InwardOp):
    """Waits for the channel's next message. A device that is no target gets zeros."""

    name = "hlo.recv"
