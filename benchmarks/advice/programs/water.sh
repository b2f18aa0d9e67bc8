#!/bin/bash
# Make a box of water for GROMACS, in topol.tpr.
set -e
printf '#include "oplsaa.ff/forcefield.itp"\n#include "oplsaa.ff/spce.itp"\n' >topol.top
printf '[ system ]\nwater\n[ molecules ]\n' >>topol.top
printf 'dt = 0.002\ncoulombtype = PME\n' >grompp.mdp
gmx -quiet solvate -cs spc216 -box 4 4 4 -p topol.top -o conf.gro
gmx -quiet grompp -maxwarn 2
