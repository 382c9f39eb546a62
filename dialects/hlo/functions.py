"""The element-wise ops that are approximated: elementary and special functions."""

from typing import ClassVar

from xhlo.dialects.hlo.elementwise import BinaryOp, FunctionOp, RealBinaryOp, RealFunctionOp
from xhlo.dialects.ir.op import operation
from xhlo.dialects.types.elements import Kind


@operation
class SqrtOp(FunctionOp):
    name = "hlo.sqrt"


@operation
class RsqrtOp(FunctionOp):
    name = "hlo.rsqrt"


@operation
class CbrtOp(FunctionOp):
    name = "hlo.cbrt"


@operation
class ExponentialOp(FunctionOp):
    name = "hlo.exponential"


@operation
class ExponentialMinusOneOp(FunctionOp):
    name = "hlo.exponential_minus_one"


@operation
class LogOp(FunctionOp):
    name = "hlo.log"


@operation
class LogPlusOneOp(FunctionOp):
    name = "hlo.log_plus_one"


@operation
class Exp2Op(FunctionOp):
    name = "hlo.exp2"


@operation
class Log2Op(FunctionOp):
    name = "hlo.log2"


@operation
class LogisticOp(FunctionOp):
    name = "hlo.logistic"


@operation
class SineOp(FunctionOp):
    name = "hlo.sine"


@operation
class CosineOp(FunctionOp):
    name = "hlo.cosine"


@operation
class TanOp(FunctionOp):
    name = "hlo.tan"


@operation
class AsinOp(FunctionOp):
    name = "hlo.asin"


@operation
class AcosOp(FunctionOp):
    name = "hlo.acos"


@operation
class AtanOp(FunctionOp):
    name = "hlo.atan"


@operation
class SinhOp(FunctionOp):
    name = "hlo.sinh"


@operation
class CoshOp(FunctionOp):
    name = "hlo.cosh"


@operation
class TanhOp(FunctionOp):
    name = "hlo.tanh"


@operation
class AsinhOp(FunctionOp):
    name = "hlo.asinh"


@operation
class AcoshOp(FunctionOp):
    name = "hlo.acosh"


@operation
class AtanhOp(FunctionOp):
    name = "hlo.atanh"


@operation
class Atan2Op(BinaryOp):
    name = "hlo.atan2"
    ACCEPTS: ClassVar[Kind] = Kind.INEXACT


@operation
class ErfOp(RealFunctionOp):
    name = "hlo.erf"


@operation
class ErfcOp(RealFunctionOp):
    name = "hlo.erfc"


@operation
class ErfInvOp(RealFunctionOp):
    name = "hlo.erf_inv"


@operation
class LgammaOp(RealFunctionOp):
    name = "hlo.lgamma"


@operation
class DigammaOp(RealFunctionOp):
    name = "hlo.digamma"


@operation
class BesselI1eOp(RealFunctionOp):
    name = "hlo.bessel_i1e"


@operation
class ZetaOp(RealBinaryOp):
    name = "hlo.zeta"


@operation
class PolygammaOp(RealBinaryOp):
    name = "hlo.polygamma"
