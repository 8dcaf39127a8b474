drover_program(drover-measure measure.cpp PCH std USE drover_measure)
drover_program(drover-chaos chaos.cpp PCH std USE drover_scripted)
drover_program(drover-wake wake.cpp PCH std USE drover_engine drover_scripted)
