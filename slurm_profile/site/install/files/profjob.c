/* A SPANK plugin that adds --profjob to srun, sbatch and salloc. It only passes the choice on. */
#include <stddef.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <slurm/spank.h>

SPANK_PLUGIN(profjob, 1);

/* MFD_CLOEXEC, which older C libraries lack. With it, no task inherits the descriptor. */
#define CLOSE_ON_EXEC 1

static int chosen;

static int choose(int value, const char *argument, int remote)
{
	(void) value, (void) argument, (void) remote;
	chosen = 1;
	return 0;
}

static struct spank_option option = {
	"profjob", NULL, "Record this job with profjob.", 0, 0, choose
};

/* Every callback returns 0: a fault of the plugin must not fail a job. */
int slurm_spank_init(spank_t spank, int count, char **words)
{
	(void) count, (void) words;
	spank_option_register(spank, &option);
	return 0;
}

int slurm_spank_init_post_opt(spank_t spank, int count, char **words)
{
	(void) count, (void) words;
	if (chosen && spank_remote(spank))
		/*
		 * For a step in a job that did not ask: the agent looks for this empty file among
		 * slurmstepd's descriptors. A variable would not do, since a task can overwrite its own.
		 */
		syscall(SYS_memfd_create, "profjob-record", CLOSE_ON_EXEC);
	else if (chosen)
		/* The prolog gets this as SPANK_PROFJOB. */
		spank_job_control_setenv(spank, "PROFJOB", "1", 1);
	return 0;
}
