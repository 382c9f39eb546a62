import os
import sysconfig

import lit.formats

config.name = "xhlo"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir", ".hlo"]
config.test_source_root = os.path.dirname(__file__)
config.excludes = ["programs", "stored", "examples", "src"]
config.environment["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
