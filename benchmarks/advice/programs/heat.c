/* Its grid lies on the stack, and is larger than the usual limit of 8 MiB. */
#include <stdio.h>

int main(void) {
    volatile double grid[4000000];
    for (int i = 0; i < 4000000; i++) grid[i] = i % 7;
    for (int step = 0; step < 50; step++)
        for (int i = 1; i < 3999999; i++) grid[i] = (grid[i - 1] + grid[i + 1]) / 2;
    printf("%f\n", grid[1000]);
}
