/** The loop's own tools. No tool of an agent may take one of these names. */
export const BUILT_IN = {
  giveUp: 'report_insufficient_data',
  readOutput: 'read_output',
  writePlan: 'write_plan',
  updatePlan: 'update_plan',
} as const;

export function handoffTool(agent: string): string {
  return `transfer_to_${agent}`;
}
