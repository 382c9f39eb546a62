// abs(-x) -> abs(x)
pdl.pattern @abs_of_negate : benefit(1) {
  %type = pdl.type
  %x = pdl.operand
  %negate = pdl.operation "hlo.negate"(%x : !pdl.value) -> (%type : !pdl.type)
  %minus_x = pdl.result 0 of %negate
  %abs = pdl.operation "hlo.abs"(%minus_x : !pdl.value) -> (%type : !pdl.type)
  pdl.rewrite %abs {
    %new = pdl.operation "hlo.abs"(%x : !pdl.value) -> (%type : !pdl.type)
    pdl.replace %abs with %new
  }
}
