# boot.R DRAWS CORES [ROWS]: resample a median. With ROWS, first make that many rows' distances.
args <- as.numeric(commandArgs(trailingOnly = TRUE))
set.seed(1)
if (length(args) > 2) distances <- matrix(0, args[3], args[3])
values <- runif(1e5)
draw <- function(number) median(sample(values, replace = TRUE))
print(sd(unlist(parallel::mclapply(seq_len(args[1]), draw, mc.cores = args[2]))))
