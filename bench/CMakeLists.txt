drover_program(drover-measure measure.cpp PCH std USE drover_measure)
