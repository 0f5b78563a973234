# mclust's part of peer_passes.py. It starts from the responsibilities at the common start.
suppressMessages(library(mclust))
folder <- commandArgs(TRUE)[1]
shape <- scan(file.path(folder, "shape.txt"), quiet = TRUE)
read <- function(name, columns) matrix(readBin(file.path(folder, name), "double", shape[1] * columns), ncol = columns)
x <- read("x.bin", shape[2])
z <- read("z.bin", shape[3])
run <- function(steps) {
  control <- emControl(itmax = steps, tol = 0)
  if (shape[2] == 1) meV(x[, 1], z, control = control, warn = FALSE) else meVVV(x, z, control = control, warn = FALSE)
}
timed <- function(steps) {
  seconds <- min(replicate(3, system.time(fit <<- run(steps))[["elapsed"]]))
  c(seconds, abs(attr(fit, "info")[["iterations"]]))
}
short <- timed(2)
long <- timed(if (short[1] > 0.2) 6 else 20)
cat(sprintf("%.9g %.17g\n", (long[1] - short[1]) / (long[2] - short[2]), run(3)$loglik))
