package main

import (
	"fmt"

	"github.com/tokentill/tokentill/internal/config"
)

type checkCmd struct {
	File string `arg:"" help:"The YAML file."`
}

func (c checkCmd) Run() error {
	file, warnings, err := config.Check(c.File)
	if err != nil {
		return err
	}
	for _, warning := range warnings {
		fmt.Println("Warning:", warning)
	}
	found := file.Config
	_, err = fmt.Printf("%s is valid. Plans: %d, assignments: %d, gateways: %d, providers: %d, prices: %d, channels: %d, alerts: %d.\n", c.File,
		len(found.GetPlans()), len(found.GetAssignments()), len(found.GetGateways()), len(found.GetProviders()), len(found.GetPrices()),
		len(found.GetChannels()), len(found.GetAlerts()))
	return err
}
