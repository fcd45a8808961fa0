flare_add_program(porting porting.cc)
