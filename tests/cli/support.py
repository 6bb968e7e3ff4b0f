SMALL = "--arch gfx950 --hgemm --trans_A T --M 48 --N 40 --K 160"
MXFP4 = "--arch gfx950 --type_A fp4 --type_B fp4 --trans_A T --scale_A Separate --scale_B Separate"
