#!/bin/bash
# Make an Apptainer sandbox that needs no download: the host's /usr and /etc are bound into it.
set -e
mkdir -p image/{usr,etc,tmp,proc,sys,dev,var/tmp}
cp -P /bin /lib /lib64 image/
