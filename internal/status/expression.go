package status

import "fmt"

func (in *diagnosisInput) checkRegistryError() *Diagnosis {
	if in.RegistryError == "" {
		return nil
	}
	return &Diagnosis{
		State: RegistryDown, Bottleneck: AtSource,
		Reason: "Waiting for the schema registry" + formatErrorSuffix(": ", in.RegistryError),
		Advice: "Check the schema registry, --schema-registry, and the credentials in --kafka-config. The stage retries, and no records are lost.",
	}
}

// describeFilterHold explains records that are held without --on-failure hold, of which oldest is
// the first.
func (in *diagnosisInput) describeFilterHold(oldest *PendingRecord) *Diagnosis {
	return &Diagnosis{
		State: KeyHeld, Bottleneck: AtStage,
		Reason: fmt.Sprintf("--filter fails for every record: %s, and the oldest, %s, has the cause filter%s",
			formatWaitingRecords(in.Held.BacklogCount), formatRecord(oldest), formatErrorSuffix(". Error: ", oldest.Error)),
		Advice: "Correct --filter or --schema-registry, and restart. If the records are invalid, run `processor1 skip --all`, or set --max-consecutive-rejections 0.",
	}
}
