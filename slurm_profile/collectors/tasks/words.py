"""The words by which code may tell one task from another, and the libraries known not to."""

import re

# The names of the variables that give a task its rank. They are plain words, since searching a
# large executable for a pattern would take too long.
RANK_WORDS = (b"PROCID", b"LOCALID", b"NODEID", b"GTIDS", b"TASK_PID", b"NODENAME", b"RANK")
MPI_WORDS = (b"MPI_Init", b"mpi_init", b"MPI_INIT")

_IDENTITY = (
    r"getpid|getppid|BASHPID|PPID|\$\$|\$\{\$\}|uuid|host_?name|uname|platform\.node|Sys\.info"
    r"|/proc/self|current_process|JobEnvironment"
    r"""|VISIBLE_DEVICES(?!["'\]]* *=[^=])"""  # Unless it is only set.
)
_EXCHANGE = r"distributed|socket|shared_memory|managers|urllib|http\.client|xmlrpc|\bcurl\b"
# Ways to claim a piece of work: a lock, a database, or a change that only one task can make.
_CLAIM = (
    r"flock|lockf|file_?lock|\.lock\b|O_EXCL|FileExistsError|EEXIST|exist_ok=False|noclobber"
    r"|set -C|sqlite|os\.(?:rename|replace|link|symlink|mkdir)\b|shutil\.move|\.rename\((?!\w+=|\{)"
    r"|file\.rename|(?:if|&&|\|\|)[ !(]*dir\.create|\bmv\s|\bln\s|\bmkdir\s+(?!-p)"
    r"""|open\([^\n]{0,200}["']x[bt+]?["']"""
)
# A loop that passes over what another task has done.
_SKIPPING = r"(?:exists|is_?file|\[ -[efsd] )[^\n]{0,200}\n?[^\n]{0,200}\b(?:continue|next)\b"
# Code that is chosen while the program runs can't be followed.
_LOADING = r"import_?lib|__import__|runpy|ctypes|\bexec\(|sys\.path\b|dyn\.load|sourceCpp"
IN_SCRIPTS = re.compile(
    "|".join([_IDENTITY, _EXCHANGE, _CLAIM, _SKIPPING, _LOADING]).encode(), re.IGNORECASE
)
# The functions of the C and Fortran libraries that serve the same ends.
IN_SYMBOLS = re.compile(
    rb"\0(?:_gfortran_|for_)?(?:getpid|gethostname|hostnm|uname|flock|lockf|link|rename|connect"
    rb"|shm_open|shmget|sem_open|mq_open|dlopen)(?:64|_\w*)?(?=\0)"
)

# Installed packages that do not divide work among tasks unless a script asks them to. Any other
# may be the user's own, or may read the rank by itself, as Lightning does.
_PYTHON_PACKAGES = """Bio PIL albumentations anndata ase astropy cupy cv2 einops gym gymnasium h5py
imageio joblib keras lightgbm matplotlib mpmath netCDF4 networkx nibabel nltk numba numpy pandas
polars pyarrow pysam rdkit rich scanpy scipy seaborn skimage sklearn slurm_profile statsmodels sympy
tensorflow threadpoolctl timm torch torchaudio torchvision tqdm typing_extensions xarray xgboost
yaml click"""
_R_PACKAGES = """DESeq2 MASS Matrix Seurat ape base boot brms caret cluster compiler data.table
doParallel dplyr edgeR forcats foreach ggplot2 glmnet grDevices graphics grid jsonlite lattice limma
lme4 lubridate magrittr methods mgcv mvtnorm nlme optparse parallel purrr randomForest ranger readr
reshape2 splines stats stringr survival tibble tidyr tidyverse tools utils vegan xgboost"""
PYTHON_PACKAGES = frozenset(_PYTHON_PACKAGES.split())
R_PACKAGES = frozenset(_R_PACKAGES.split())
# The same for shared libraries: those of compilers, of mathematics and of GPUs.
RUNTIMES = re.compile(
    r"ld-|lib(?:c|m|mvec|dl|rt|z|pthread|gcc_s|stdc\+\+|gfortran|quadmath|gomp|omp|iomp5)[.-]"
    r"|lib(?:mkl_|openblas|blas|lapack|fftw|gsl|imf|svml|intlc|ifcore|cuda|cublas|cufft|nvidia)"
)
