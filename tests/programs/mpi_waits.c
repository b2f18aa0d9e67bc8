/* Two ranks that wait in MPI for one reason or another: mpi_waits WAY SECONDS */
#include <mpi.h>
#include <stdlib.h>
#include <string.h>

enum { LARGE = 1 << 24 };
static volatile long sink;

__attribute__((noinline)) void work(long amount) {
    while (amount--) sink += amount;
}

int main(int count, char **words) {
    int rank, size, goes_on = 1;
    MPI_Init(&count, &words);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    const char *way = words[1];
    char *data = memset(malloc(2 * LARGE), 1, 2 * LARGE);
    for (double end = MPI_Wtime() + atof(words[2]); goes_on;) {
        int other = (rank + 1) % size, length = strcmp(way, "exchange") ? 1 : LARGE;
        if (!strcmp(way, "deadlock"))
            MPI_Recv(data, 1, MPI_CHAR, other, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        work(!strcmp(way, "uneven") ? 3000000 * !rank : !strcmp(way, "chatty") ? 100 : 1);
        if (size > 1)
            MPI_Sendrecv(data, length, MPI_CHAR, other, 0, data + LARGE, length, MPI_CHAR, other, 0,
                         MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        goes_on = MPI_Wtime() < end;
        MPI_Bcast(&goes_on, 1, MPI_INT, 0, MPI_COMM_WORLD);
    }
    MPI_Finalize();
}
