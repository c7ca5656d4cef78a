# The decoders run over every weight at load; -O3 lets the compiler vectorize them.
sources_in(quant_sources quant)
if(NOT KEEL_SANITIZE)
  set_source_files_properties(${quant_sources} PROPERTIES COMPILE_OPTIONS -O3)
endif()
