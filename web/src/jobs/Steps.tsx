import { useAddress } from "../address";
import type { Job, StepProfile } from "../api/schema";
import { JobLink } from "../parts/AssetLink";
import { DataTable } from "../parts/DataTable";
import { Panel } from "../parts/Panel";
import { to } from "../routes";
import { DURATION } from "../runs/readings";
import { formatDuration } from "../text/numbers";

/** A job's statements, or a pipeline's tasks. */
export function Steps({ steps, tasks }: { steps: StepProfile[]; tasks: Job[] }) {
  const { changed } = useAddress();
  const seconds = (step: StepProfile) => step.metrics[DURATION]?.median;
  return (
    <>
      {steps.length > 0 && (
        <Panel wide title="Statements" note="Each is judged against its own history">
          <DataTable
            name="statements"
            rows={steps}
            fields={[
              {
                name: "Statement",
                value: ({ name }) => name,
                show: ({ name }) => (
                  <a className="link" href={changed({ tab: "runs", step: name })}>
                    {name}
                  </a>
                ),
              },
              { name: "Runs", numeric: true, value: ({ runs }) => runs },
              { name: "Failed", numeric: true, value: ({ failures }) => failures },
              {
                name: "Median duration",
                numeric: true,
                value: seconds,
                show: (step) => seconds(step) !== undefined && formatDuration(seconds(step) ?? 0),
              },
            ]}
          />
        </Panel>
      )}
      {tasks.length > 0 && (
        <Panel wide title="Tasks">
          <DataTable
            name="tasks"
            rows={tasks}
            fields={[
              {
                name: "Task",
                value: ({ name }) => name,
                show: ({ id, name }) => <JobLink id={id} name={name} href={to.job(id)} />,
              },
              { name: "Owners", value: ({ owners }) => owners.join(", ") },
            ]}
          />
        </Panel>
      )}
    </>
  );
}
