"""The native part of the runtime. All `@native` code is in the language of `runtime/language/`."""
